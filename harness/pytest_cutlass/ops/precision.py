"""Whether torch's settings let a float32 product be taken in fewer bits, such as TF32's."""

from typing import Any

import torch

_BACKENDS: Any = torch.backends
_NARROW = "tf32", "bf16"


def narrows_products(device: torch.device) -> bool:
    backend = _BACKENDS.cuda if device.type == "cuda" else _BACKENDS.mkldnn
    return backend.matmul.fp32_precision in _NARROW


def narrows_convolutions(device: torch.device) -> bool:
    backend = _BACKENDS.cudnn if device.type == "cuda" else _BACKENDS.mkldnn
    return backend.conv.fp32_precision in _NARROW
