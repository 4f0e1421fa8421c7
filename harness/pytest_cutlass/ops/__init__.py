"""Our kernels and format helpers for ordinary torch code. The submodules are internal.

The public names are imported on first use, so that collection can describe kernels without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_cutlass.ops.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        return getattr(importlib.import_module(f"{__name__}.public"), name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
