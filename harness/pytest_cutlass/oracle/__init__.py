"""Problems, their data, and the right answers. Knows nothing of CUTLASS."""
