"""Sparse voxel convolution."""
