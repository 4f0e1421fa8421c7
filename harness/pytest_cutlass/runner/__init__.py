"""One run, with no pytest in it: its session, its tasks, and the workers that check them."""
