"""Whatever claims to compute an operation, behind one protocol."""
