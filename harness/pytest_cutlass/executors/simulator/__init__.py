"""Runs a kernel's PTX on the CPU. This is the front end of `kernels/simulator/`."""
