"""Reads a stored entry with `emulated = true` as the sm100 kernel that it stood in for."""

from collections.abc import Mapping
from typing import Any

from pytest_cutlass.core import values

_OF_THE_STAND_IN = {
    *("tile", "cluster", "stages", "alignment", "schedule", "epilogue", "flags", "refused"),
}


def migrated(table: Mapping[str, Any]) -> tuple[Mapping[str, Any], bool]:
    """The table without that key, and whether it was a stand-in's."""
    lower = {key.lower(): value for key, value in table.items()}
    if "blockscaled" not in str(lower.get("op")).lower() or "emulated" not in lower:
        return table, False
    with values.within("emulated"):
        if not all(values.read("emulated", bool, x) for x in values.as_list(lower.pop("emulated"))):
            return lower, False
    if "must_split" in lower:  # another tile splits other shapes
        shapes = values.as_list(lower["shapes"]) if "shapes" in lower else []
        lower["shapes"] = [*shapes, *values.as_list(lower.pop("must_split"))]
    kept = {key: value for key, value in lower.items() if key not in _OF_THE_STAND_IN}
    return kept | {"arch": "sm100"}, True
