"""Compressing and restoring a safetensors checkpoint. docs/compressing.md states the format."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from pytest_cutlass.ops.selection import Request, about, passed_over, select
from pytest_cutlass.ops.tensor_files import Reader, reading, writing
from pytest_cutlass.ops.weights import (
    PLAIN_DTYPES,
    Entries,
    Fp4,
    Packed,
    Plain,
    Read,
    Tensors,
    Weight,
)
from pytest_cutlass.terms import BadInput, Target

_KEY = "pytest_cutlass"
_VERSIONS = _WITHOUT_FP4, _WITH_FP4 = 1, 2

Progress = Callable[[int, int], None]
"""Told how many tensors are done, and of how many."""


@dataclass(frozen=True)
class Converted:
    names: Sequence[str]
    action: str
    """What was done to those matrices, such as "restored"."""
    sizes: tuple[int, int]
    """Of the source and of the target, in bytes."""
    remarks: Sequence[str] = ()
    """On what was left as it is."""


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    tensors: dict[str, Packed]


@dataclass(frozen=True)
class _Conversion:
    name: str
    takes: Entries
    gives: Entries
    run: Callable[[Read], Tensors]


def compress_file(source: Path, target: Path, request: Request, progress: Progress) -> Converted:
    """Raises `BadInput`."""
    with _opened(source, target) as reader:
        if _KEY in reader.notes:
            raise BadInput(f"{source} is compressed already; use --restore first")
        conversions, tensors = [], {}
        for weight in select(reader.entries, request):
            with about(weight.name):
                entries = weight.dense_entries(), weight.packed_entries()
            pack = partial(weight.pack, prune=request.prune)
            conversions.append(_Conversion(weight.name, *entries, pack))
            tensors[weight.name] = weight.packed
        version = _WITH_FP4 if any(each.fp4 for each in tensors.values()) else _WITHOUT_FP4
        record = msgspec.json.encode(_Record(version, tensors)).decode()
        _write(reader, target, reader.notes | {_KEY: record}, conversions, progress)
    left = passed_over(reader.entries, request)
    bare = [name for name, it in tensors.items() if isinstance(it.fp4, Fp4) and not it.fp4.scales]
    remarks = {
        "Copied {:,} that may be packed FP4, such as {}; --fp4 takes those.": left,
        "Found no block scales for {:,}, such as {}; those of X must be named X_scale.": bare,
    }
    apt = [text.format(len(on), on[0]) for text, on in remarks.items() if on]
    action = "pruned and " * request.prune + f"packed for {request.target}"
    action += f" with a K tile of {request.tile_k}" * (request.target is Target.SM90)
    return Converted(list(tensors), action, _sizes(source, target), apt)


def restore_file(source: Path, target: Path, progress: Progress) -> Converted:
    """Raises `BadInput`."""
    with _opened(source, target) as reader:
        notes, conversions = dict(reader.notes), []
        for name, packed in _read_record(source, notes.pop(_KEY, None)).items():
            values = reader.entries.get(f"{name}.values")
            if not values or not (packed.fp4 or values.dtype in PLAIN_DTYPES):
                raise BadInput(f"{source} lacks a usable {name}.values")
            weight = Weight(name, packed, packed.fp4 or Plain(values.dtype))
            with about(name):
                parts = weight.packed_entries()
            for part, entry in parts.items():
                if reader.entries.get(part) != entry:
                    needed = f"{entry.dtype} {list(entry.shape)}"
                    raise BadInput(f"{source} lacks a usable {part}, which must be {needed}")
            conversions.append(_Conversion(name, parts, weight.dense_entries(), weight.unpack))
        _write(reader, target, notes, conversions, progress)
    return Converted([each.name for each in conversions], "restored", _sizes(source, target))


def _sizes(source: Path, target: Path) -> tuple[int, int]:
    return source.stat().st_size, target.stat().st_size


def _write(
    reader: Reader,
    target: Path,
    notes: Mapping[str, str],
    conversions: Sequence[_Conversion],
    progress: Progress,
) -> None:
    """Conversions come first, since only they can be refused. The rest is copied."""
    copied, made = dict(reader.entries), Entries()
    for each in conversions:
        for name in each.takes:
            if not copied.pop(name, None):
                raise BadInput(f"{each.name} and another matrix both need {name}; exclude one")
        for name in each.gives:
            if name in reader.entries or name in made:
                raise BadInput(f"{each.name} would be stored as {name}, a name that is taken")
        made |= each.gives
    total = len(conversions) + len(copied)
    with writing(target, copied | made, notes) as store:
        for done, each in enumerate(conversions):
            progress(done, total)
            with about(each.name):
                tensors = each.run(reader.tensor)
            while tensors:  # so that nothing is held during the next conversion
                store(*tensors.popitem())
        for done, name in enumerate(copied, len(conversions)):
            progress(done, total)
            store(name, reader.read(name))
    progress(total, total)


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


def _read_record(source: Path, text: str | None) -> dict[str, Packed]:
    if text is None:
        raise BadInput(
            f"{source} has no record of a layout: it is not from `pytest-cutlass compress`"
        )
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) not in _VERSIONS:
            known = " and ".join(map(str, _VERSIONS))
            raise BadInput(f"this pytest-cutlass reads versions {known}; {source} has {version}")
        return msgspec.json.decode(text, type=_Record).tensors
    except msgspec.DecodeError as error:
        raise BadInput(f"{source} has a damaged record of its layout: {error}") from None
