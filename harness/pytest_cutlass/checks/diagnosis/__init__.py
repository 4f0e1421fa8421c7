"""A wrong output in words: how many elements, the first, where, and the likely cause."""
