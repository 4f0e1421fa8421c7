"""What a subject is timed beside: NVIDIA's library for the same problem, through torch.

Where torch lacks the operation or the types, the nearest that it has stands in, under its own name.
A peer has its own random data.
"""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.executors.timing import Call
from pytest_cutlass.numerics.formats import BF16, E4M3, F32, F64, S8, TF32, Format
from pytest_cutlass.subjects.subject import AnyCase
from pytest_cutlass.subjects.tensors import dtype

Recipe = tuple[str, Format, Callable[[Format], Call]]
"""A library, its operands' type, and what prepares its call."""


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    place: Callable[[], Call]
    """Makes new data, and gives the call on it."""


def peer_of(case: AnyCase, recipes: Sequence[Recipe]) -> Peer:
    """The first of the recipes that torch can follow. On a processor, it is the last in float32."""
    *wanted, last = recipes
    executor = case.subject.executor
    if not executor.is_gpu:
        format = F64 if case.subject.contract.a == F64 else F32
        return _make(executor.device, "torch", format, last[2])
    for recipe in wanted:
        with contextlib.suppress(RuntimeError, ValueError):
            return _make(executor.device, *recipe)
    return _make(executor.device, *last)


def _make(device: str, library: str, format: Format, prepare: Callable[[Format], Call]) -> Peer:
    def place() -> Call:
        with torch.device(device):
            return partial(_with_precision, "tf32" if format == TF32 else "ieee", prepare(format))

    place()()
    # The name finds the copy that torch has loaded.
    cublas = f"libcublasLt.so.{str(torch.version.cuda).partition('.')[0]}"
    versions: dict[str, Callable[[], object]] = {
        "cuBLAS": lambda: ctypes.CDLL(cublas).cublasLtGetVersion(),
        "cuDNN": torch.backends.cudnn.version,
        "cuSPARSELt": torch.backends.cusparselt.version,
    }
    version = f"torch {torch.__version__}"
    if library in versions:
        version = f"{library} {versions[library]()}, {version}"
    elif library == "torch":
        version += f" on {torch.get_num_threads()} threads"
    return Peer(f"{library} {format}", version, place)


def _with_precision(precision: str, call: Call) -> None:
    """Only for this call, since a candidate in the same process may have chosen its own."""
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = matmul.fp32_precision, conv.fp32_precision
    matmul.fp32_precision = conv.fp32_precision = precision
    try:
        call()
    finally:
        matmul.fp32_precision, conv.fp32_precision = before


def random_tensor(format: Format, shape: tuple[int, ...], row_major: bool = True) -> Tensor:
    if not row_major:
        return random_tensor(format, (*shape[:-2], shape[-1], shape[-2])).mT
    return (torch.randn(shape) * (40 if format.is_integer else 1)).to(dtype(format))


def nearest_types(format: Format) -> list[Format]:
    """Those that may stand in for it, the nearest first. torch has bf16 for every shape."""
    if format.bits > 8:
        return list(dict.fromkeys([format.element, BF16]))
    nearest = S8 if format.is_integer else format.element if format.bits == 8 else E4M3
    return list(dict.fromkeys([nearest, E4M3, BF16]))
