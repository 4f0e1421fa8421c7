"""Convolution over sparse voxels."""
