"""Which tensors of a checkpoint `pytest-cutlass compress` packs, and as which kind of weight."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from pytest_cutlass.numerics.formats import BF16, F16, MXFP4, NVFP4, Format
from pytest_cutlass.ops.tensor_files import Entry
from pytest_cutlass.ops.weights import (
    FLOAT_DTYPES,
    FP4_DTYPES,
    PLAIN_DTYPES,
    SCALE_DTYPES,
    Floats,
    Fp4,
    Packed,
    Plain,
    Scales,
    Weight,
)
from pytest_cutlass.spelling import lookup, parse_target
from pytest_cutlass.terms import BadInput, Target

_CONVERSIONS = {
    spelling: each
    for each in (F16, BF16, NVFP4, MXFP4)
    for spelling in (each.name, *each.spellings)
}
_NO_WEIGHT = re.compile(r"(scale|zero)[^.]*$", re.IGNORECASE)
"""A quantised weight's scales and zero points, which pruning would ruin."""
_GLOBAL_SCALES = "_scale_2", "_global_scale"  # ModelOpt's, and compressed-tensors'


@dataclass(frozen=True)
class Request:
    """The options of `pytest-cutlass compress`. Raises `BadInput`."""

    arch: str | None
    tile_k: int
    prune: bool
    dtype: str | None
    fp4: bool
    include: Sequence[str]
    exclude: Sequence[str]
    transpose: Sequence[str]

    def __post_init__(self) -> None:
        if self.fp4 and self.conversion and not self.conversion.scale:
            raise BadInput(f"--fp4 takes --dtype nvfp4 or mxfp4, and not {self.conversion}")
        if self.fp4 and self.transpose:
            raise BadInput("--fp4 takes no --transpose: packed FP4 has K as its last extent")

    @cached_property
    def conversion(self) -> Format | None:
        return lookup("--dtype", self.dtype, _CONVERSIONS) if self.dtype else None

    @cached_property
    def target(self) -> Target:
        is_fp4 = self.fp4 or (self.conversion and self.conversion.scale)
        default = Target.SM100 if is_fp4 else Target.SM90
        return parse_target(self.arch or default, architectures_only=True)


def select(entries: Mapping[str, Entry], request: Request) -> list[Weight]:
    """Raises `BadInput`."""
    chosen = _chosen(entries, request)
    transposed = _matching("--transpose", request.transpose, chosen, "compressed matrix")
    weights = []
    for name in chosen:
        entry = entries[name]
        m, k = entry.shape[:: -1 if name in transposed else 1]
        k *= 2 if entry.dtype == "U8" else 1
        with about(name):
            kind = _fp4_kind(name, m, k, entries, request) if request.fp4 else _kind(entry, request)
        fp4 = kind if isinstance(kind, Floats | Fp4) else None
        packed = Packed((m, k), name in transposed, request.target.value, request.tile_k, fp4)
        weights.append(Weight(name, packed, kind))
    return weights


def passed_over(entries: Mapping[str, Entry], request: Request) -> list[str]:
    """What `--fp4` would have taken, if it is not given."""
    excluded = _matching("--exclude", request.exclude, entries, "tensor")
    names = [] if request.fp4 else _matrices(entries, FP4_DTYPES)
    return [name for name in names if name not in excluded and not _NO_WEIGHT.search(name)]


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None


def _kind(entry: Entry, request: Request) -> Plain:
    if not (format := request.conversion) or entry.dtype not in FLOAT_DTYPES:
        return Plain(entry.dtype)
    if format.scale:
        return Floats(entry.dtype, format.name)
    return Plain(format.name.upper())


def _fp4_kind(name: str, m: int, k: int, entries: Mapping[str, Entry], request: Request) -> Fp4:
    if k % 2:
        raise ValueError(f"its rows of {k} elements are not whole bytes; use --exclude")
    scales = _block_scales(name.removesuffix("_packed"), m, k, entries, bool(request.conversion))
    if request.conversion and request.conversion.name != (scales and scales.format):
        found = f"{scales.format} scales" if scales else "no block scales"
        raise ValueError(f"it has {found}, so --dtype {request.conversion} cannot apply to it")
    return Fp4(entries[name].dtype, scales)


def _block_scales(
    stem: str, m: int, k: int, entries: Mapping[str, Entry], requantized: bool
) -> Scales | None:
    if not (entry := entries.get(name := f"{stem}_scale")):
        return None
    if entry.dtype in FLOAT_DTYPES and math.prod(entry.shape[1:]) == 1:
        return None  # one for the tensor, or for each row
    # Plain bytes could be either type. Only NVFP4 has blocks of 16, or a global scale.
    is_nvfp4 = entry.dtype == "F8_E4M3" or (
        entry.dtype == "U8"
        and (entry.shape == (m, k / 16) or any(stem + each in entries for each in _GLOBAL_SCALES))
    )
    format = NVFP4 if is_nvfp4 else MXFP4
    for vector in format.scale_vector, 2 * format.scale_vector:
        if entry.shape == (m, k / vector) and entry.dtype in SCALE_DTYPES:
            return Scales(name, entry.dtype, format.name, vector, requantized)
    raise ValueError(
        f"{name} is {entry.dtype} {list(entry.shape)}, which is not the unswizzled NVFP4 or MXFP4"
        f" scales of {m} rows of {k} elements; use --exclude"
    )


def _chosen(entries: Mapping[str, Entry], request: Request) -> list[str]:
    dtypes = FP4_DTYPES if request.fp4 else PLAIN_DTYPES
    matrices, what = _matrices(entries, dtypes), f"matrix of type {', '.join(dtypes)}"
    what += " (--fp4 takes packed FP4)" * (not request.fp4)
    included = _matching("--include", request.include, matrices, what) or set(matrices)
    included -= _matching("--exclude", request.exclude, entries, "tensor")
    included -= {name for name in matrices if _NO_WEIGHT.search(name)} - set(request.include)
    if not included:
        raise BadInput(f"nothing to compress: no {what} is selected")
    return [name for name in matrices if name in included]


def _matrices(entries: Mapping[str, Entry], dtypes: Collection[str]) -> list[str]:
    return [name for name, each in entries.items() if len(each.shape) == 2 and each.dtype in dtypes]


def _matching(option: str, globs: Sequence[str], names: Collection[str], what: str) -> set[str]:
    """A glob that matches nothing is a typing mistake, which could get the wrong weight pruned."""
    found: set[str] = set()
    for glob in globs:
        if not (matches := {name for name in names if name == glob or fnmatchcase(name, glob)}):
            example = f"; names are like {next(iter(names))!r}" if names else ""
            raise BadInput(f"{option} {glob!r} matches no {what}{example}")
        found |= matches
    return found
