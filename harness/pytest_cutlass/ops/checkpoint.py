"""Compressing and restoring a safetensors checkpoint. docs/compressing.md states the format."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.ops.model_files import Model, drafting, opened
from pytest_cutlass.ops.selection import Request, about, select
from pytest_cutlass.ops.tensor_files import PLAIN_TYPES, writing
from pytest_cutlass.ops.weights import Entries, Packed, Plain, Read, Tensors, Weight

_KEY = "pytest_cutlass"
_VERSIONS = _PLAIN, _WITH_FP4, _WITH_BATCHES = 1, 2, 3

Progress = Callable[[int, int], None]
"""A callback that takes the number of tensors that are done, and their total."""


@dataclass(frozen=True)
class Converted:
    names: Sequence[str]
    action: str
    """What was done to those matrices, such as "restored"."""
    sizes: tuple[int, int]
    """The sizes of the source and of the target, in bytes."""
    remarks: Sequence[str] = ()
    """Sentences about the tensors and files that were left unchanged."""


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    tensors: dict[str, Packed]


@dataclass(frozen=True)
class _Conversion:
    name: str
    shard: Path
    takes: Entries
    gives: Entries
    run: Callable[[Read], Tensors]


def compress_model(
    source: Path, target: Path, request: Request, force: bool, progress: Progress
) -> Converted:
    """Compress a file into a file, or a folder into a folder. Raises `BadInput`."""
    with opened(source, target, force) as model:
        if any(_KEY in each.notes for each in model.shards.values()):
            raise BadInput(f"{source} is compressed already; use --restore first")
        weights, remarks = select(model.entries, request, model.tensor)
        conversions = []
        for weight in weights:
            with about(weight.name):
                entries = weight.dense_entries(), weight.packed_entries()
            pack = partial(weight.pack, prune=request.prune, rounding=request.scale_rounding)
            conversions.append(_Conversion(weight.name, model.homes[weight.name], *entries, pack))
        notes, by_shard = {}, grouped(weights, lambda it: model.homes[it.name])
        for shard, reader in model.shards.items():
            tensors = {each.name: each.packed for each in by_shard.get(shard, ())}
            record = _Record(_version(tensors.values()), tensors)
            notes[shard] = reader.notes | {_KEY: msgspec.json.encode(record).decode()}
        sizes = _write(model, target, force, notes, conversions, progress)
    if unlisted := [each.name for each in model.others if each.suffix == ".safetensors"]:
        remarks.append(f"Copied {', '.join(unlisted)} as it is: it is no shard of the model.")
    action = f"packed for {request.target}"
    if request.needs_tile_k:
        action += f" with a K tile of {request.tile_k}"
    if request.prune:
        action = f"pruned and {action}"
    return Converted([each.name for each in weights], action, sizes, remarks)


def restore_model(source: Path, target: Path, force: bool, progress: Progress) -> Converted:
    """Undo `compress_model`. Raises `BadInput`."""
    with opened(source, target, force) as model:
        notes = {shard: dict(reader.notes) for shard, reader in model.shards.items()}
        conversions = [
            _restoring(shard, reader.entries, name, packed)
            for shard, reader in model.shards.items()
            for name, packed in _read_record(shard, notes[shard].pop(_KEY, None)).items()
        ]
        sizes = _write(model, target, force, notes, conversions, progress)
    return Converted([each.name for each in conversions], "restored", sizes)


def _version(tensors: Collection[Packed]) -> int:
    """Return the earliest format version that can describe the tensors."""
    if any(len(each.shape) > 2 for each in tensors):
        return _WITH_BATCHES
    return _WITH_FP4 if any(each.fp4 for each in tensors) else _PLAIN


def _restoring(shard: Path, entries: Entries, name: str, packed: Packed) -> _Conversion:
    values = entries.get(f"{name}.values")
    if not values or not (packed.fp4 or values.dtype in PLAIN_TYPES):
        raise BadInput(f"{shard} lacks a usable {name}.values")
    weight = Weight(name, packed, packed.fp4 or Plain(values.dtype))
    with about(name):
        parts = weight.packed_entries()
    for part, entry in parts.items():
        if entries.get(part) != entry:
            needed = f"{entry.dtype} {list(entry.shape)}"
            raise BadInput(f"{shard} lacks a usable {part}, which must be {needed}")
    return _Conversion(name, shard, parts, weight.dense_entries(), weight.unpack)


def _write(
    model: Model,
    target: Path,
    force: bool,
    notes: Mapping[Path, Mapping[str, str]],
    conversions: Sequence[_Conversion],
    progress: Progress,
) -> tuple[int, int]:
    """Write the converted model, and return the bytes of its shards before and after."""
    copied = _left_over(model, conversions)
    total, counter = len(conversions) + len(copied), itertools.count()
    by_shard = grouped(conversions, lambda it: it.shard)
    written: dict[Path, Entries] = {}
    with drafting(model.path, target, force) as draft:
        for shard, reader in model.shards.items():
            own = by_shard.get(shard, [])
            kept = {name: entry for name, entry in reader.entries.items() if name in copied}
            written[shard] = kept | {name: it for each in own for name, it in each.gives.items()}
            with writing(model.counterpart(shard, draft), written[shard], notes[shard]) as store:
                for each in own:  # first, since only they can be refused
                    progress(next(counter), total)
                    with about(each.name):
                        tensors = each.run(model.tensor)
                    while tensors:  # so that nothing is held during the next conversion
                        store(*tensors.popitem())
                for name in kept:
                    progress(next(counter), total)
                    store(name, reader.read(name))
        model.complete(draft, written)
    progress(total, total)
    before = sum(each.stat().st_size for each in model.shards)
    return before, sum(model.counterpart(each, target).stat().st_size for each in model.shards)


def _left_over(model: Model, conversions: Sequence[_Conversion]) -> set[str]:
    """Return the names of the tensors that no conversion takes."""
    left, taken = set(model.homes), set(model.homes)
    for each in conversions:
        for name in each.takes.keys() - left:
            raise BadInput(f"{each.name} and another matrix both need {name}; exclude one")
        for name in each.gives.keys() & taken:
            raise BadInput(f"{each.name} would be stored as {name}, a name that is taken")
        left.difference_update(each.takes)
        taken.update(each.gives)
    return left


def _read_record(source: Path, text: str | None) -> dict[str, Packed]:
    if text is None:
        raise BadInput(
            f"{source} has no record of a layout: it is not from `pytest-cutlass compress`"
        )
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) not in _VERSIONS:
            known = f"{_VERSIONS[0]} to {_VERSIONS[-1]}"
            raise BadInput(f"this pytest-cutlass reads versions {known}; {source} has {version}")
        return msgspec.json.decode(text, type=_Record).tensors
    except msgspec.DecodeError as error:
        raise BadInput(f"{source} has a damaged record of its layout: {error}") from None
