"""Standalone tests of `ops`' tile prefetches."""
