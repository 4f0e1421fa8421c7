"""Libraries that are slow to import, which collection must not pay for. Each loads on first use."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

__all__ = ["Tensor", "Tensors", "driver", "ml_dtypes", "nvml", "scipy", "torch"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


driver, nvml = _Deferred("cuda.bindings.driver"), _Deferred("pynvml")
ml_dtypes, scipy = _Deferred("ml_dtypes"), _Deferred("scipy")
if TYPE_CHECKING:
    import torch
    from torch import Tensor
else:
    torch, Tensor = _Deferred("torch"), Any

Tensors = Mapping[str, Tensor]
