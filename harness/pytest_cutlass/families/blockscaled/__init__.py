"""Products with a scale for each block of an operand."""
