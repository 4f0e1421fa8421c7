"""Reading the JSON files that a run leaves."""

import codecs
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pytest_cutlass.terms import BadInput

T = TypeVar("T")

MAX_FILE_BYTES = 2**29


def read_versioned(path: Path, kind: type[T], version: int, key: str = "version") -> T:
    """The file has its version under `key`. Raises `BadInput`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        # First, since a later format may have other keys.
        if (found := getattr(msgspec.json.decode(content, type=_head(key)), key)) != version:
            raise BadInput(f"{path} is of version {found}, and this pytest-cutlass reads {version}")
        return msgspec.json.decode(content, type=kind)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not UTF-8 JSON as pytest-cutlass writes it ({error})") from None


@cache
def _head(key: str) -> Any:
    return msgspec.defstruct("Head", [(key, int)])
