"""Reading the JSON files that a run leaves."""

import codecs
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_cutlass.terms import BadInput

T = TypeVar("T")

MAX_FILE_BYTES = 2**29


class _Versioned(msgspec.Struct):
    version: int


def read_versioned(path: Path, kind: type[T], version: int) -> T:
    """Raises `BadInput`."""
    content = read_bytes(path)
    # First, since a later format may have other keys.
    check_version(path, decode(path, content, _Versioned).version, version)
    return decode(path, content, kind)


def check_version(path: Path, found: int, known: int) -> None:
    if found != known:
        raise BadInput(f"{path} is of version {found}, and this pytest-cutlass reads {known}")


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def decode(path: Path, content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not UTF-8 JSON as pytest-cutlass writes it: {error}") from None
