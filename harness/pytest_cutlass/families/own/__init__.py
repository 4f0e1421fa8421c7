"""A user's own CUTLASS type, from a .cu file, as a subject of the family that it belongs to."""
