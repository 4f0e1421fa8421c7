"""Find CUTLASS and nvcc, compile, cache, and read binaries."""
