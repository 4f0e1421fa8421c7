"""A conformance suite for CUTLASS kernels, as a pytest plugin.

The public interface is the names here, and the options, markers, commands and file formats in the
manual. The submodules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pytest_cutlass.core.declaration import candidate

if TYPE_CHECKING:
    from pytest_cutlass.assertions.gemm import assert_gemm
    from pytest_cutlass.assertions.operands import exact_operands

__all__ = ["assert_gemm", "candidate", "exact_operands"]
_DEFERRED = {"assert_gemm": "assertions.gemm", "exact_operands": "assertions.operands"}


def __getattr__(name: str) -> Any:
    """Every pytest run imports this package, and those two need NumPy."""
    if name not in _DEFERRED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_DEFERRED[name]}"), name)
