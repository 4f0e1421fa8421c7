"""A [[kernels]] table that has CUTLASS's `name` in place of a description."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_cutlass.core import values
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import MAX_SAMPLE
from pytest_cutlass.core.values import within
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.registry.names import Match

Find = Callable[[str, int], Match]
"""From a glob and the size of the sample."""


def read_named(table: Mapping[str, Any], find: Find) -> Iterator[Entry]:
    """One entry for each operation, and another for its kernels that have no c."""
    ours = {key: value for key, value in table.items() if key.lower() in ("name", "sample", "op")}
    rest = {key: value for key, value in table.items() if key not in ours}
    ours = values.known_keys(ours, ("name", "sample", "op"))
    with within("sample"):
        most = values.count(1, MAX_SAMPLE, ours.get("sample", MAX_SAMPLE))
    glob = ",".join(map(values.text, values.as_list(ours["name"])))
    found = find(glob, most).kernels
    for kernel in found:
        pick(kernel.id, "op", ours.get("op"), [kernel.mma.operation])
    sorts = grouped(found, lambda each: (each.mma.operation, each.mma.generated.has_c))
    for (operation, has_c), kernels in sorts.items():
        needs_beta = not has_c and "beta" not in map(str.lower, rest)
        yield Entry.of(OPERATIONS[operation], rest | ({"beta": 0} if needs_beta else {}), kernels)
