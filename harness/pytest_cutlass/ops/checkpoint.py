"""Compressing and restoring a safetensors checkpoint. docs/compressing.md states the format."""

import contextlib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from pytest_cutlass.ops import sparse
from pytest_cutlass.ops.tensor_files import Entry, Reader, reading, writing
from pytest_cutlass.spelling import lookup
from pytest_cutlass.terms import BadInput

FORMAT_VERSION = 1

_KEY = "pytest_cutlass"
_NO_WEIGHT = re.compile(r"(scale|zero)[^.]*$", re.IGNORECASE)
"""A quantised weight's scales and zero points, which pruning would ruin."""
_DTYPES = {
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I8": torch.int8,
}
_NARROWED = {
    spelling: name
    for name in ("F16", "BF16")
    for format in [sparse.FORMATS[_DTYPES[name]]]
    for spelling in (format.name, *format.spellings)
}

Progress = Callable[[int, int], None]
"""Told how many tensors are done, and of how many."""


class Packed(msgspec.Struct, frozen=True):
    """How one weight was packed."""

    shape: tuple[int, int]
    """M and K."""
    transposed: bool
    """The checkpoint had it as [K, M]."""
    arch: str
    tile_k: int


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    tensors: dict[str, Packed]


@dataclass(frozen=True)
class Request:
    """The options of `pytest-cutlass compress`."""

    arch: str
    tile_k: int
    prune: bool
    dtype: str | None
    include: Sequence[str]
    exclude: Sequence[str]
    transpose: Sequence[str]


def compress_file(source: Path, target: Path, request: Request, progress: Progress) -> list[str]:
    """Returns the names that it packed. Raises `BadInput`."""
    narrowed = request.dtype and lookup("--dtype", request.dtype, _NARROWED)
    with _opened(source, target) as reader:
        if _KEY in reader.notes:
            raise BadInput(f"{source} is compressed already; use --restore first")
        entries, tensors = dict(reader.entries), {}
        chosen = _chosen(reader.entries, request)
        transposed = _matching("--transpose", request.transpose, chosen, "compressed matrix")
        for name in chosen:
            entry = entries.pop(name)
            dtype = narrowed if narrowed and _DTYPES[entry.dtype].itemsize > 1 else entry.dtype
            m, k = entry.shape[:: -1 if name in transposed else 1]
            with _about(name):
                layout = sparse.layout_for(_DTYPES[dtype], request.arch, request.tile_k, False)
            tensors[name] = Packed((m, k), name in transposed, layout.target.value, request.tile_k)
            size = layout.metadata_bytes((1, m, k))
            parts = _entry(dtype, layout.stored_shape((1, m, k))[1:]), Entry("U8", (size,), size)
            for part, entry in zip(_parts(name), parts, strict=True):
                if part in reader.entries:
                    raise BadInput(f"{name} would be stored as {part}, a name that is taken")
                entries[part] = entry

        def convert(name: str) -> dict[str, Tensor]:
            packed, dtype = tensors[name], _DTYPES[entries[_parts(name)[0]].dtype]
            weight = _narrow(_read(reader, name), dtype)
            weight = weight.T if packed.transposed else weight
            weight = sparse.prune(weight) if request.prune else weight
            try:
                result = sparse.compress(weight, packed.arch, tile_k=packed.tile_k)
            except ValueError as error:
                where = "in its transpose, " * packed.transposed + str(error).partition(";")[0]
                narrow = ", or --dtype f16 for 2:4 sparsity" * (dtype == torch.float32)
                advice = f"use --prune, --exclude, or --transpose if K is its first extent{narrow}"
                raise ValueError(f"{where}; {advice}") from None
            return dict(zip(_parts(name), (result.values, result.metadata), strict=True))

        record = msgspec.json.encode(_Record(FORMAT_VERSION, tensors)).decode()
        _write(reader, target, entries, reader.notes | {_KEY: record}, tensors, convert, progress)
    return list(tensors)


def restore_file(source: Path, target: Path, progress: Progress) -> list[str]:
    """Returns the names that it unpacked. Raises `BadInput`."""
    with _opened(source, target) as reader:
        notes, entries = dict(reader.notes), dict(reader.entries)
        tensors = _read_record(source, notes.pop(_KEY, None))
        for name, packed in tensors.items():
            values, metadata = (entries.pop(part, None) for part in _parts(name))
            if not (values and metadata and values.dtype in _DTYPES):
                raise BadInput(f"{source} lacks a usable {' or '.join(_parts(name))}")
            entries[name] = _entry(values.dtype, packed.shape[:: -1 if packed.transposed else 1])

        def convert(name: str) -> dict[str, Tensor]:
            (values, metadata), packed = _parts(name), tensors[name]
            parts = _read(reader, values), reader.read(metadata), packed.shape
            weight = sparse.decompress(
                sparse.Compressed(*parts, arch=packed.arch, tile_k=packed.tile_k)
            )
            return {name: weight.T if packed.transposed else weight}

        _write(reader, target, entries, notes, tensors, convert, progress)
    return list(tensors)


def _write(
    reader: Reader,
    target: Path,
    entries: Mapping[str, Entry],
    notes: Mapping[str, str],
    converted: Collection[str],
    convert: Callable[[str], dict[str, Tensor]],
    progress: Progress,
) -> None:
    """Conversions come first, since only they can be refused. The rest is copied."""
    names = [*converted, *(name for name in entries if name in reader.entries)]
    with writing(target, entries, notes) as store:
        for done, name in enumerate(names):
            progress(done, len(names))
            with _about(name):
                made = convert(name) if name in converted else {name: reader.read(name)}
            while made:  # so that nothing is held during the next conversion
                store(*made.popitem())
    progress(len(names), len(names))


@contextlib.contextmanager
def _opened(source: Path, target: Path) -> Iterator[Reader]:
    try:
        with reading(source) as reader:
            if not target.parent.is_dir():
                raise BadInput(f"there is no folder {target.parent} to write into")
            if target.exists() and (not target.is_file() or target.samefile(source)):
                raise BadInput(f"{target} is the input, or no regular file; name a file to write")
            yield reader
    except OSError as error:
        path = source if error.filename == str(source) else target
        raise BadInput(f"{path}: {error.strerror or error}") from None


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None


def _chosen(entries: Mapping[str, Entry], request: Request) -> list[str]:
    matrices = [
        name for name, each in entries.items() if len(each.shape) == 2 and each.dtype in _DTYPES
    ]
    what = f"matrix of type {', '.join(_DTYPES)}"
    included = _matching("--include", request.include, matrices, what) or set(matrices)
    included -= _matching("--exclude", request.exclude, entries, "tensor")
    included -= {name for name in matrices if _NO_WEIGHT.search(name)} - set(request.include)
    if not included:
        raise BadInput(f"nothing to compress: no {what} is selected")
    return [name for name in matrices if name in included]


def _matching(option: str, globs: Sequence[str], names: Collection[str], what: str) -> set[str]:
    """A glob that matches nothing is a typing mistake, which could get the wrong weight pruned."""
    found: set[str] = set()
    for glob in globs:
        if not (matches := {name for name in names if name == glob or fnmatchcase(name, glob)}):
            example = f"; names are like {next(iter(names))!r}" if names else ""
            raise BadInput(f"{option} {glob!r} matches no {what}{example}")
        found |= matches
    return found


def _read_record(source: Path, text: str | None) -> dict[str, Packed]:
    if text is None:
        raise BadInput(
            f"{source} has no record of a layout: it is not from `pytest-cutlass compress`"
        )
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) != FORMAT_VERSION:
            raise BadInput(
                f"this pytest-cutlass reads version {FORMAT_VERSION}, and {source} has {version}"
            )
        return msgspec.json.decode(text, type=_Record).tensors
    except msgspec.DecodeError as error:
        raise BadInput(f"{source} has a damaged record of its layout: {error}") from None


def _read(reader: Reader, name: str) -> Tensor:
    entry = reader.entries[name]
    return reader.read(name).view(_DTYPES[entry.dtype]).view(entry.shape)


def _narrow(weight: Tensor, dtype: torch.dtype) -> Tensor:
    narrow = weight.to(dtype)
    if dtype != weight.dtype and narrow.isinf().count_nonzero() > weight.isinf().count_nonzero():
        raise ValueError(f"it has values that are too large for {dtype}")
    return narrow


def _parts(name: str) -> tuple[str, str]:
    return f"{name}.values", f"{name}.metadata"


def _entry(dtype: str, shape: tuple[int, ...]) -> Entry:
    return Entry(dtype, shape, math.prod(shape) * _DTYPES[dtype].itemsize)
