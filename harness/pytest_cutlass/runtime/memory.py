"""Buffers as torch tensors. Importing torch takes seconds, so only workers that run cases do."""

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_cutlass.numerics.formats import Bytes

if TYPE_CHECKING:
    from torch import Tensor


class Role(enum.Enum):
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    WORKSPACE = enum.auto()


@dataclass(frozen=True)
class Buffer:
    role: Role
    memory: Bytes
    """What it holds when the subject is launched."""


def unusable(device: str) -> str:
    """Why torch cannot put tensors on `device`; empty if it can."""
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        return f"torch {torch.__version__} cannot use this GPU: install a CUDA build that can"
    return ""


def upload(buffer: Buffer, device: str) -> "Tensor":
    import torch

    return torch.from_numpy(buffer.memory).to(device, copy=True)


def download(tensor: "Tensor") -> Bytes:
    return tensor.cpu().numpy()


def current_stream() -> int:
    import torch

    return int(torch.cuda.current_stream().cuda_stream)
