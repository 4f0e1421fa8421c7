"""The headers that a kernel can do without. CUTLASS's own include those of every architecture.

They hold only templates of other kernels. A unit that fails without them is compiled with them.
"""

from pytest_cutlass.arch.record import Architecture

_OF_3X = "cutlass/gemm/kernel/sm*_gemm*.hpp", "cute/atom/mma_*_sm9*", "cute/atom/mma_*_sm1??*"
UNIVERSAL_2X = "cutlass/gemm/kernel/gemm_universal.h"
"""Only without it does a 3.x convolution compile beside a GEMM: see docs/findings.md."""
_FOLDERS = "gemm/kernel", "gemm/collective", "gemm/collective/builders"
_PARTS = "gemm", "mma", "umma"  # and not the tile schedulers, which name each other


def unused_headers(architecture: Architecture, is_2x: bool) -> tuple[str, ...]:
    """As globs under `include/`."""
    if is_2x:
        return _OF_3X
    names = [f"{other}_*{part}*" for other in architecture.foreign_headers for part in _PARTS]
    return UNIVERSAL_2X, *(f"cutlass/{folder}/{name}" for folder in _FOLDERS for name in names)
