"""A conformance suite for CUTLASS kernels, as a pytest plugin.

The public interface is `candidate`, and the options, markers, commands and file formats in the
manual. The submodules are internal.
"""

from pytest_cutlass.core.declaration import candidate

__all__ = ["candidate"]
