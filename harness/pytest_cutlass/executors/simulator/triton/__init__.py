"""Runs a user's function on CPU tensors, and the Triton kernels that it launches on the simulator.

Only `driver.py` imports Triton, and only a worker imports that.
"""
