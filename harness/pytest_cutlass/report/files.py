"""Reading the JSON files that a run leaves."""

import codecs
import enum
from datetime import datetime
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from pytest_cutlass.core.terms import BadInput

T = TypeVar("T")

MAX_FILE_BYTES = 2**29

Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class FileKind(enum.Enum):
    """Each has words for it, what reads it, and keys that tell it from those after it."""

    REPORT = "a report", "`pytest-cutlass compare`", ("setups", "tests")
    RUN = "a run of a history", "`pytest-cutlass history DIR`", ("cutlass_history",)
    ACCEPTANCE = "an acceptance of a history", "`pytest-cutlass history DIR`", ("since", "cases")
    BENCHMARK = "a pytest-benchmark file", "`pytest-benchmark compare`", ("benchmarks",)

    def __init__(self, words: str, reader: str, keys: tuple[str, ...]) -> None:
        self.words, self.reader, self.keys = words, reader, keys


class OtherKind(BadInput):
    """The file is whole, and belongs to another command."""


def read_versioned(path: Path, kind: FileKind, record: type[T], version: int) -> T:
    """Takes every version up to `version`. Raises `BadInput`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        keys = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        found = next((each for each in FileKind if keys.keys() >= {*each.keys}), kind)
        if found is not kind:
            raise OtherKind(f"{path} is {found.words}, not {kind.words}; {found.reader} reads it")
        if (key := "cutlass_history" if kind is FileKind.RUN else "version") not in keys:
            raise BadInput(f"{path} is JSON, but not {kind.words}: it has no `{key}`")
        # First, since a later format may have other keys.
        if not 1 <= (stored := msgspec.json.decode(keys[key], type=int)) <= version:
            raise BadInput(
                f"{path} is of version {stored}, and this pytest-cutlass reads {version}"
            )
        return msgspec.json.decode(content, type=record)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise BadInput(f"{path} is JSON, but not {kind.words} ({error})") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not UTF-8 JSON as pytest-cutlass writes it ({error})") from None
