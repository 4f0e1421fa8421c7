"""Products whose rows fall into groups, each with a b of its own, as in a mixture of experts."""
