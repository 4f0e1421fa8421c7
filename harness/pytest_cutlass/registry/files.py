"""Registry files and folders into cases and known faults."""

import importlib.resources
import itertools
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import within
from pytest_cutlass.registry.emulated import migrated
from pytest_cutlass.registry.faults import KnownFault
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.registry.named import Find, read_named
from pytest_cutlass.registry.names import Match, find_kernels
from pytest_cutlass.registry.sources import Sources
from pytest_cutlass.subjects.search_space import Search
from pytest_cutlass.subjects.subject import AnyCase
from pytest_cutlass.toolchain.cutlass import find_cutlass

BUILT_IN = Path(str(importlib.resources.files("pytest_cutlass.cases")))
BUILT_IN_FAULTS = BUILT_IN / "known_faults.toml"

FORMAT_VERSION = 1
MAX_CASES = 200_000
MAX_FILE_BYTES = 8 * 2**20

_TOP_KEYS = "version", "kernels", "faults"

_Table = tuple[str, Mapping[str, Any]]
"""With words that say where it is."""


def _find_installed(glob: str, most: int) -> Match:
    return find_kernels(find_cutlass(), glob, most, seed=0)


def load_cases(
    *paths: Path, find: Find = _find_installed, sources: Sources | None = None
) -> list[AnyCase | Search]:
    """Every case of every level, in the files' order."""
    tables: dict[Path, list[_Table]] = {}
    for path in paths:
        found = {file.resolve(): list(_tables(file, "kernels")) for file in _files(path)}
        if not any(found.values()):
            raise BadInput(f"{path} has no [[kernels]] entry")
        tables |= found  # a file counts once, however often it is named
    own = {
        origin: (file.parent, table)
        for file, found in tables.items()
        for origin, table in found
        if "source" in map(str.lower, table)
    }
    read = (sources or Sources.installed()).read(own) if own else {}
    return cases_of(itertools.chain(*tables.values()), find, read)


def cases_of(
    tables: Iterable[_Table], find: Find, read: Mapping[str, list[Entry]]
) -> list[AnyCase | Search]:
    """`read` has what some of the tables come to already, by their origins."""
    entries: list[tuple[str, Entry, bool]] = []
    total = 0
    for origin, stored in tables:
        with within(origin):
            table, may_repeat = migrated(stored)
            is_named = "name" in map(str.lower, table)
            reader = partial(read_named, find=find) if is_named else Entry.read
            for entry in read.get(origin) or reader(table):
                entries.append((origin, entry, may_repeat))
                if (total := total + entry.most_cases) > MAX_CASES:
                    raise BadInput(
                        f"the registry multiplies out to about {total:,} cases here,"
                        f" past the limit of {MAX_CASES:,}; shorten its lists"
                    )
    cases: dict[str, AnyCase | Search] = {}
    listed: dict[str, str] = {}
    for origin, entry, may_repeat in entries:
        with within(origin):
            for name, listing in entry.listings():
                for case in listing:
                    id = case.id
                    cases[id] = _merged(cases[id], case) if id in cases else case
                if may_repeat:
                    continue
                if name in listed:
                    first = "this entry" if listed[name] == origin else listed[name]
                    raise BadInput(f"duplicate id {name}, which {first} has already")
                listed[name] = origin
    return list(cases.values())


def _merged(first: AnyCase | Search, second: AnyCase | Search) -> AnyCase | Search:
    """An edge may coincide with a listed shape, or with another edge."""
    definite = {first.expect, second.expect} - {Expect.EITHER}
    definite -= {Expect.ACCEPT} if Expect.SPLIT in definite else set()
    if len(definite) > 1:
        raise BadInput(f"{first.id} is to be both accepted and refused")
    expect = next(iter(definite), Expect.EITHER)
    checked, timed = first.checked or second.checked, first.timed or second.timed
    level = min(first.level, second.level)
    return replace(first, expect=expect, level=level, checked=checked, timed=timed)


def load_faults(paths: Sequence[Path]) -> list[KnownFault]:
    faults = []
    for file in dict.fromkeys(file for path in paths for file in _files(path)):
        for origin, table in _tables(file, "faults"):
            with within(origin):
                faults.append(KnownFault.read(table, origin))
    return faults


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(path.rglob("*.[tT][oO][mM][lL]"))
    # Editors and archivers leave hidden copies with the same ending.
    return [each for each in found if "/." not in f"/{each.relative_to(path)}"]


def _tables(file: Path, name: str) -> Iterator[_Table]:
    with within(str(file)):
        tables = _read(file).get(name, [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            raise BadInput(f"write each entry under a [[{name}]] header, with two brackets")
    for number, table in enumerate(tables, start=1):
        yield f"{file}, [[{name}]] entry {number}", table


def _read(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"the file is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(error.strerror) from None
    except UnicodeDecodeError:
        raise BadInput("the file is not UTF-8, as TOML must be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not valid TOML: {error}") from None
    # First, since a later format may have other keys.
    if (version := document.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise BadInput(
            f"this pytest-cutlass reads version = {FORMAT_VERSION}, and the file has {version!r}"
        )
    return values.known_keys(document, _TOP_KEYS)
