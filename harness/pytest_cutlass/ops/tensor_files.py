"""safetensors files, one tensor at a time.

The library's writer wants every tensor in memory, and its reader keeps the file mapped. So it only
validates here. A file is 8 bytes of header length, a JSON header, and the tensors end to end.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import msgspec
import safetensors
import torch
from torch import Tensor

from pytest_cutlass.core.terms import BadInput

DTYPES = {
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F4": torch.float4_e2m1fn_x2,
    "I8": torch.int8,
    "U8": torch.uint8,
}
"""The dtypes that can be converted. Tensors of other dtypes are only copied."""
FLOAT_TYPES = "F16", "BF16", "F32"
PLAIN_TYPES = *FLOAT_TYPES, "F8_E4M3", "F8_E5M2", "I8"
FP4_TYPES = "U8", "F4"
SCALE_TYPES = "F8_E4M3", "F8_E8M0", "U8"

_NOTES = "__metadata__"
_LENGTH_BYTES = 8
_ALIGNMENT = 16


@dataclass(frozen=True)
class Entry:
    dtype: str
    """The dtype, as safetensors names it."""
    shape: tuple[int, ...]
    size: int
    """The size in bytes."""

    @classmethod
    def of(cls, dtype: str, shape: tuple[int, ...]) -> Self:
        return cls(dtype, shape, math.prod(_torch_shape(dtype, shape)) * DTYPES[dtype].itemsize)


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = msgspec.json.decode(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
        self.notes: dict[str, str] = header.pop(_NOTES, None) or {}
        self.entries: dict[str, Entry] = {}
        self._starts: dict[str, int] = {}
        for name, each in header.items():
            start, end = each["data_offsets"]
            self.entries[name] = Entry(each["dtype"], tuple(each["shape"]), end - start)
            self._starts[name] = file.tell() + start

    def read(self, name: str) -> Tensor:
        """Read the bytes of one tensor."""
        memory = torch.empty(self.entries[name].size, dtype=torch.uint8)
        self._file.seek(self._starts[name])
        if self._file.readinto(memory.numpy()) != len(memory):  # type: ignore[attr-defined]
            raise BadInput(f"{self._file.name} has shrunk while it was read")
        return memory

    def tensor(self, name: str) -> Tensor:
        entry = self.entries[name]
        shape = _torch_shape(entry.dtype, entry.shape)
        return self.read(name).view(DTYPES[entry.dtype]).view(shape)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Reader]:
    """Open and validate a safetensors file. Raises `BadInput` or `OSError`."""
    with path.open("rb") as file:
        try:
            safetensors.safe_open(path, "numpy")
        except (safetensors.SafetensorError, OSError) as error:
            raise BadInput(f"{path} is not a whole safetensors file: {error}") from None
        yield Reader(file)


@contextlib.contextmanager
def writing(
    path: Path, entries: Mapping[str, Entry], notes: Mapping[str, str]
) -> Iterator[Callable[[str, Tensor], None]]:
    """Write the header, and yield a function that stores one tensor."""
    header: dict[str, Any] = {_NOTES: notes} if notes else {}
    end = 0
    # The format allows no gaps. With the roundest sizes first, each tensor is aligned for its type.
    in_order = sorted(entries.items(), key=lambda each: -math.gcd(each[1].size, _ALIGNMENT))
    for name, entry in in_order:
        offsets = end, (end := end + entry.size)
        header[name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": offsets}
    text = msgspec.json.encode(header)
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    with path.open("wb") as file:
        data = file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)

        def store(name: str, tensor: Tensor) -> None:
            file.seek(data + header[name]["data_offsets"][0])
            if tensor.numel():
                file.write(tensor.reshape(-1).view(torch.uint8).numpy().data)

        yield store


def _torch_shape(dtype: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """safetensors counts the elements of FP4, and torch its bytes."""
    return (*shape[:-1], shape[-1] // 2) if dtype == "F4" else shape
