"""A conformance suite for CUTLASS kernels, as a pytest plugin.

The public interface is the options, markers, commands and file formats in the manual.
The submodules are internal.
"""
