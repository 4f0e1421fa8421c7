"""Finding voxels by their coordinates with torch alone, on any device."""

import torch
from torch import Tensor

LEAST, MOST = torch.iinfo(torch.int32).min, torch.iinfo(torch.int32).max


class SortedIndex:
    """Three coordinates do not fit one int64, so x and y are first replaced by their rank."""

    def __init__(self, coords: Tensor) -> None:
        x, y, z = coords.long().unbind(1)
        self._columns, ranks = torch.unique(_join(x, y), return_inverse=True)
        self._keys, self._rows = _join(ranks, z).sort(stable=True)

    @property
    def distinct(self) -> Tensor:
        """The first row that has each coordinate, ordered by x, y and z."""
        return self._rows[self._is_first]

    @property
    def duplicate(self) -> int | None:
        """A row whose coordinates another has too."""
        repeats = self._rows[~self._is_first]
        return int(repeats[0]) if len(repeats) else None

    def find(self, sites: Tensor) -> tuple[Tensor, Tensor]:
        """For int64 [..., 3]: whether a voxel is there, and its row. The index is not empty."""
        x, y, z = sites.clamp(LEAST, MOST).unbind(-1)
        has_column, ranks = _search(self._columns, _join(x, y))
        has_key, places = _search(self._keys, _join(ranks, z))
        return has_column & has_key & (sites == sites.int()).all(-1), self._rows[places]

    @property
    def _is_first(self) -> Tensor:
        return self._keys.diff(prepend=self._keys[:1] - 1) != 0


def _join(high: Tensor, low: Tensor) -> Tensor:
    return (high << 32) + (low - LEAST)


def _search(ordered: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    places = torch.searchsorted(ordered, keys).clamp_(max=len(ordered) - 1)
    return ordered[places] == keys, places
