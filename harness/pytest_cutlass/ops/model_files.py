"""A checkpoint's files: one safetensors file, or a model's folder of shards with their index."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.ops.tensor_files import Entry, Reader, reading

_SHARD, _INDEX = ".safetensors", ".safetensors.index.json"


class _Index(msgspec.Struct):
    weight_map: dict[str, str]
    metadata: dict[str, Any] = {}


@dataclass(frozen=True)
class Model:
    path: Path
    shards: Mapping[Path, Reader]
    index: Path | None = None
    others: Sequence[Path] = ()
    """The rest of its folder, such as the configuration and the tokenizer."""

    @cached_property
    def homes(self) -> dict[str, Path]:
        """The shard of each tensor."""
        homes: dict[str, Path] = {}
        for shard, reader in self.shards.items():
            for name in reader.entries:
                if homes.setdefault(name, shard) != shard:
                    raise BadInput(f"{homes[name]} and {shard} both hold {name}; name one file")
        return homes

    @property
    def entries(self) -> dict[str, Entry]:
        return {name: self.shards[shard].entries[name] for name, shard in self.homes.items()}

    def tensor(self, name: str) -> Tensor:
        return self.shards[self.homes[name]].tensor(name)

    def counterpart(self, file: Path, target: Path) -> Path:
        """Return where one of the model's files lies in a copy at `target`."""
        return target / file.relative_to(self.path)

    def complete(self, target: Path, written: Mapping[Path, Mapping[str, Entry]]) -> None:
        """Add all but the shards to a copy, given the tensors that each shard now has."""
        for file in self.others:
            (copy := self.counterpart(file, target)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        if self.index:
            index = msgspec.json.decode(self.index.read_text("utf-8-sig"))
            homes = {name: shard.name for shard, names in written.items() for name in names}
            size = sum(each.size for entries in written.values() for each in entries.values())
            index["weight_map"] = dict(sorted(homes.items()))
            index["metadata"] = index.get("metadata", {}) | {"total_size": size}
            text = msgspec.json.format(msgspec.json.encode(index)) + b"\n"
            self.counterpart(self.index, target).write_bytes(text)


@contextlib.contextmanager
def opened(source: Path, target: Path, force: bool) -> Iterator[Model]:
    """Open a model. A bad source, an unsafe `target` and any `OSError` raise `BadInput`."""
    try:
        is_folder = source.is_dir()
        index, files, others = _contents(source, target) if is_folder else (None, [source], [])
        with contextlib.ExitStack() as stack:
            shards = {file: stack.enter_context(reading(file)) for file in files}
            _check_target(source, target, force)
            model = Model(source, shards, index, others)
            if _is_filled_in_place(target):
                _check_folder(model, target)
            yield model
    except OSError as error:
        named = Path(error.filename or target)
        path = named if named.is_relative_to(source) else target
        raise BadInput(f"{path}: {error.strerror or error}") from None


@contextlib.contextmanager
def drafting(source: Path, target: Path, force: bool) -> Iterator[Path]:
    """Yield a path to write to. `target` changes only if the block raises nothing.

    A link is replaced, and what it points to is left alone: other models may share that.
    """
    in_place = _is_filled_in_place(target)
    home = target if in_place else target.parent
    with tempfile.TemporaryDirectory(prefix=".pytest-cutlass-", dir=home) as private:
        draft = Path(private, "draft")
        if source.is_dir():
            draft.mkdir()
        yield draft
        if not in_place:
            _check_target(source, target, force)  # again, since minutes may have passed
            if target.is_symlink():
                target.unlink()
            _replace(draft, target)
            return
        for file in [each for each in draft.rglob("*") if each.is_file()]:
            (final := target / file.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
            _replace(file, final)


def _is_filled_in_place(target: Path) -> bool:
    """An existing folder is filled in place, unless it is behind a link and is not empty."""
    return target.is_dir() and not (target.is_symlink() and any(target.iterdir()))


def _check_folder(model: Model, target: Path) -> None:
    """Refuse a target folder that already holds the input, or another model's shards."""
    files = [*model.shards, *filter(None, [model.index]), *model.others]
    written = {model.counterpart(each, target) for each in files}
    inputs = {each.resolve() for each in files}
    for file in written:
        if not file.is_symlink() and file.resolve() in inputs:
            raise BadInput(f"{file} is the input, behind a link; name another folder")
    for file in sorted(set(target.iterdir()) - written):
        if file.name.endswith((_SHARD, _INDEX)):
            raise BadInput(f"{file} is of another model, and would stay; delete it first")


def _replace(draft: Path, final: Path) -> None:
    if final.exists() and not final.is_symlink():
        shutil.copymode(final, draft)
    draft.replace(final)


def _check_target(source: Path, target: Path, force: bool) -> None:
    kind = "folder" if source.is_dir() else "regular file"
    is_of_kind = Path.is_dir if source.is_dir() else Path.is_file
    if not target.parent.is_dir():
        raise BadInput(f"there is no folder {target.parent} to write into")
    if target.exists() and (not is_of_kind(target) or target.samefile(source)):
        raise BadInput(f"{target} is the input, or no {kind}; name a {kind} to write")
    is_empty = target.is_dir() and not any(target.iterdir())
    if os.path.lexists(target) and not (force or is_empty):
        raise BadInput(
            f"{target} exists, and is the output; --force replaces it."
            " For a model in several shards, give its folder as IN"
        )


def _contents(folder: Path, target: Path) -> tuple[Path | None, list[Path], list[Path]]:
    """Return a model folder's index, its shards and its other files."""
    files = sorted(_files_in(folder, {target.resolve()} - {folder.resolve()}))
    top = [each for each in files if each.parent == folder]
    indices = [each for each in top if each.name.endswith(_INDEX)]
    index = next(iter(indices), None)
    if len(indices) > 1:
        raise BadInput(f"{folder} has {len(indices)} indices of shards; give each model a folder")
    shards = _listed(index) if index else [each for each in top if each.suffix == _SHARD]
    if not shards:
        raise BadInput(f"{folder} holds no {_SHARD} file")
    return index, shards, [each for each in files if each != index and each not in shards]


def _files_in(folder: Path, left_out: Set[Path]) -> Iterator[Path]:
    """List files, following links but not loops. Skip hidden ones: git's or a downloader's."""
    for each in folder.iterdir():
        if each.name.startswith("."):
            continue
        if not each.is_dir():
            yield each
        elif each.resolve() not in (above := left_out | {folder.resolve()}):
            yield from _files_in(each, above)


def _listed(index: Path) -> list[Path]:
    try:
        homes = msgspec.json.decode(index.read_text("utf-8-sig"), type=_Index).weight_map
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"{index} is not an index of shards: {error}") from None
    for name in (names := sorted(set(homes.values()))):
        if Path(name).name != name:
            raise BadInput(f"{index} names {name!r}, which is not a file beside it")
    return [index.parent / name for name in names]
