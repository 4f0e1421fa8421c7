"""Which tensors of a checkpoint `pytest-cutlass compress` packs, and as which kind of weight."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from pytest_cutlass.arch import ARCHITECTURES, parse_target
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.numerics.formats import BF16, F16, MXFP4, NVFP4, Format, by_spelling
from pytest_cutlass.numerics.sparsity import SM90_ATOM_COLUMNS, Metadata
from pytest_cutlass.ops.tensor_files import FLOAT_TYPES, FP4_TYPES, PLAIN_TYPES, SCALE_TYPES, Entry
from pytest_cutlass.ops.weights import Floats, Fp4, Packed, Plain, Read, Scales, Shape, Weight

_CONVERSIONS = by_spelling(F16, BF16, NVFP4, MXFP4)
_SCALE = re.compile(r"(scale|zero)[^.]*$", re.IGNORECASE)
"""A quantised weight's scales and zero points, which pruning would ruin."""
_BIAS = re.compile(r"(^|[._])bias(es)?$", re.IGNORECASE)
"""Those of a layer's experts make a matrix."""
_GLOBAL_SCALES = "_scale_2", "_global_scale"  # ModelOpt's, and compressed-tensors'
_FP4_ADVICE = " (--fp4 takes packed FP4)"


@dataclass(frozen=True)
class Request:
    """The options of `pytest-cutlass compress`. Raises `BadInput`."""

    arch: str | None
    tile_k: int | None
    prune: bool
    dtype: str | None
    scale_rounding: str | None
    fp4: bool
    include: Sequence[str]
    exclude: Sequence[str]
    transpose: Sequence[str]

    def __post_init__(self) -> None:
        if self.fp4 and self.conversion and not self.conversion.scale:
            raise BadInput(f"--fp4 takes --dtype nvfp4 or mxfp4, and not {self.conversion}")
        if self.fp4 and self.transpose:
            raise BadInput("--fp4 takes no --transpose: packed FP4 has K as its last extent")
        if self.scale_rounding and self.conversion != MXFP4:
            raise BadInput("--scale-rounding goes with --dtype mxfp4")
        if (self.prune or self.dtype) and not self.include:
            raise BadInput(
                f"{'--prune' if self.prune else '--dtype'} loses values, so it touches only what"
                " --include names. Name the layers' weights, and leave out embeddings, output"
                " heads, routers and biases"
            )

    @cached_property
    def conversion(self) -> Format | None:
        return lookup("--dtype", self.dtype, _CONVERSIONS) if self.dtype else None

    @cached_property
    def target(self) -> Target:
        """Without --arch, that of FP4, which has only one layout."""
        return parse_target(self.arch or "sm100", architectures_only=True)

    @property
    def needs_tile_k(self) -> bool:
        return ARCHITECTURES[self.target].metadata is Metadata.SM90


def select(
    entries: Mapping[str, Entry], request: Request, read: Read
) -> tuple[list[Weight], list[str]]:
    """The weights, and remarks on what is left as it is. Raises `BadInput`."""
    excluded = _matching("--exclude", request.exclude, entries, "tensor")
    left = {name: entry for name, entry in entries.items() if name not in excluded}
    dtypes = FP4_TYPES if request.fp4 else PLAIN_TYPES
    included = _matching("--include", request.include, entries, "tensor")
    named = {name: entry for name, entry in left.items() if name in included}
    chosen = _included(named, request.include, dtypes) if included else _weights(left, dtypes)
    transposed = _matching("--transpose", request.transpose, chosen, "compressed matrix")
    weights, dense = [], []
    for name in chosen:
        with about(name):
            weight = _weight(name, name in transposed, entries, request)
        # Three extents may also be a mask's or a filter's, so without a name they are only tried.
        if request.include or len(entries[name].shape) == 2 or weight.is_sparse(read):
            weights.append(weight)
        else:
            dense.append(name)
    if not weights:
        advice = "" if request.fp4 else _FP4_ADVICE
        raise BadInput(
            f"nothing to compress: no matrix of type {', '.join(dtypes)}{advice} is selected"
        )
    bare = [it.name for it in weights if isinstance(it.kind, Fp4) and not it.kind.scales]
    taken = {name for each in weights for name in each.kind.companions(each.packed.shape)}
    remarks = {
        "Copied {:,} that are named as scales, such as {}; a whole name packs one.": sorted(
            name for name in named.keys() - {*chosen, *taken} if not _unfit(named[name], dtypes)
        ),
        "Copied {:,} with three extents that are not sparse, such as {}.": dense,
        "Copied {:,} that may be packed FP4, such as {}; --fp4 takes those.": (
            [] if request.fp4 else _weights(left, FP4_TYPES)
        ),
        "Found no block scales for {:,}, such as {}; those of X must be named X_scale.": bare,
    }
    return weights, [text.format(len(on), on[0]) for text, on in remarks.items() if on]


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None


def _weight(
    name: str, is_transposed: bool, entries: Mapping[str, Entry], request: Request
) -> Weight:
    entry = entries[name]
    *batches, m, k = entry.shape
    m, k = (k, m) if is_transposed else (m, k)
    shape = *batches, m, 2 * k if entry.dtype == "U8" else k
    kind = _fp4_kind(name, shape, entries, request) if request.fp4 else _kind(entry, request)
    fp4 = kind if isinstance(kind, Floats | Fp4) else None
    # A kernel runs on another's layout without an error, and gives wrong products.
    if not (request.arch or fp4):
        raise BadInput("the layout depends on the kernel: give --arch sm80, sm90, sm100 or sm120")
    if request.needs_tile_k and request.tile_k is None and not fp4:
        raise BadInput("sm90's layout depends on the kernel's K tile: give --tile-k")
    tile_k = SM90_ATOM_COLUMNS if request.tile_k is None else request.tile_k
    return Weight(name, Packed(shape, is_transposed, request.target.value, tile_k, fp4), kind)


def _kind(entry: Entry, request: Request) -> Plain:
    if not (format := request.conversion) or entry.dtype not in FLOAT_TYPES:
        return Plain(entry.dtype)
    if format.scale:
        return Floats(entry.dtype, format.name)
    return Plain(format.name.upper())


def _fp4_kind(name: str, shape: Shape, entries: Mapping[str, Entry], request: Request) -> Fp4:
    if (k := shape[-1]) % 2:
        raise ValueError(f"its rows of {k} elements are not whole bytes; use --exclude")
    scales = _block_scales(name.removesuffix("_packed"), shape, entries, bool(request.conversion))
    if request.conversion and request.conversion.name != (scales and scales.format):
        found = f"{scales.format} scales" if scales else "no block scales"
        raise ValueError(f"it has {found}, so --dtype {request.conversion} cannot apply to it")
    return Fp4(entries[name].dtype, scales)


def _block_scales(
    stem: str, shape: Shape, entries: Mapping[str, Entry], requantized: bool
) -> Scales | None:
    if not (entry := entries.get(name := f"{stem}_scale")):
        return None
    *lines, k = shape
    if entry.dtype in FLOAT_TYPES and math.prod(entry.shape[len(lines) :]) == 1:
        return None  # one for the tensor, or for each row
    # Plain bytes could be either type. Only NVFP4 has blocks of 16, or a global scale.
    suits = entry.shape == (*lines, k / 16) or any(stem + x in entries for x in _GLOBAL_SCALES)
    is_nvfp4 = entry.dtype == "F8_E4M3" or (entry.dtype == "U8" and suits)
    format = NVFP4 if is_nvfp4 else MXFP4
    for vector in format.scale_vector, 2 * format.scale_vector:
        if entry.shape == (*lines, k / vector) and entry.dtype in SCALE_TYPES:
            return Scales(name, entry.dtype, format.name, vector, requantized)
    raise ValueError(
        f"{name} is {entry.dtype} {list(entry.shape)}, which is not the unswizzled NVFP4 or MXFP4"
        f" scales of {math.prod(lines)} rows of {k} elements; use --exclude"
    )


def _weights(entries: Mapping[str, Entry], dtypes: Collection[str]) -> list[str]:
    return [
        name
        for name, entry in entries.items()
        if not (_unfit(entry, dtypes) or _SCALE.search(name) or _BIAS.search(name))
    ]


def _included(
    named: Mapping[str, Entry], globs: Sequence[str], dtypes: Collection[str]
) -> list[str]:
    """No wildcard names a scale. Whatever else is named must be packed."""
    chosen = [name for name in named if name in globs or not _SCALE.search(name)]
    for name in chosen:
        cause = _unfit(named[name], dtypes)
        if not cause and _BIAS.search(name) and name not in globs:
            cause = "it is a bias"
        if cause:
            raise BadInput(f"{name} cannot be packed: {cause}; narrow --include, or use --exclude")
    return chosen


def _unfit(entry: Entry, dtypes: Collection[str]) -> str:
    if len(entry.shape) not in (2, 3):
        return f"its shape is {list(entry.shape)}, and a weight has two extents or three"
    if entry.dtype not in dtypes:
        advice = _FP4_ADVICE if entry.dtype in FP4_TYPES else ""
        return f"its type is {entry.dtype}, and not one of {', '.join(dtypes)}{advice}"
    return ""


def _matching(option: str, globs: Sequence[str], names: Collection[str], what: str) -> set[str]:
    """A glob that matches nothing is a typing mistake, which could get the wrong weight pruned."""
    found: set[str] = set()
    for glob in globs:
        if not (matches := {name for name in names if name == glob or fnmatchcase(name, glob)}):
            example = f"; names are like {next(iter(names))!r}" if names else ""
            raise BadInput(f"{option} {glob!r} matches no {what}{example}")
        found |= matches
    return found
