"""Splitting K among thread blocks: Stream-K and serial split-K, around any GEMM kernel."""
