"""Standalone tests of CUTLASS's host helpers."""
