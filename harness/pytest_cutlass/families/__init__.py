"""One folder a family: its problems, kernels, candidates and checks, and `operations.py`."""
