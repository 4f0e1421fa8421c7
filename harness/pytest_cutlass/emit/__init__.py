"""Kernel descriptions, CUTLASS's emitters, and the C interface of what they become."""
