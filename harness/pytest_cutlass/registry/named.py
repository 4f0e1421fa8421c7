"""A [[kernels]] table that has CUTLASS's `name` in place of a description."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_cutlass.core import values
from pytest_cutlass.core.terms import MAX_SAMPLE
from pytest_cutlass.core.values import within
from pytest_cutlass.registry.kernels import Entry, split_keys
from pytest_cutlass.registry.names import Match

Find = Callable[[str, int], Match]
"""From a glob and the size of the sample."""


def read_named(table: Mapping[str, Any], find: Find) -> Iterator[Entry]:
    ours, rest = split_keys(table, ("name", "sample"))
    with within("sample"):
        most = values.count(1, MAX_SAMPLE, ours.get("sample", MAX_SAMPLE))
    glob = ",".join(map(values.text, values.as_list(ours["name"])))
    return Entry.for_kernels([({"name": x.id}, x) for x in find(glob, most).kernels], rest)
