"""The mathematics: problems, input patterns and CPU references. Knows nothing of CUTLASS."""
