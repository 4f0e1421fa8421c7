"""Timed runs over time: their storage, and the search for slowdowns in them."""
