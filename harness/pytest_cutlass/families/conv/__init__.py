"""Implicit-GEMM convolutions and their gradients."""
