"""Finding voxels by their coordinates with torch alone, on any device."""

import torch
from torch import Tensor

LEAST, MOST = torch.iinfo(torch.int32).min, torch.iinfo(torch.int32).max


class SortedIndex:
    """Only two coordinates fit one int64, so those before the last are replaced by their rank."""

    def __init__(self, coords: Tensor) -> None:
        ranks, *middle, last = coords.long().unbind(1)
        self._prefixes = []
        for column in middle:
            prefixes, ranks = torch.unique(_join(ranks, column), return_inverse=True)
            self._prefixes.append(prefixes)
        self._keys, self._rows = _join(ranks, last).sort(stable=True)

    @property
    def distinct(self) -> Tensor:
        """The first row that has each coordinate, ordered by the columns in turn."""
        return self._rows[self._is_first]

    @property
    def duplicate(self) -> int | None:
        """A row whose coordinates another has too."""
        repeats = self._rows[~self._is_first]
        return int(repeats[0]) if len(repeats) else None

    def find(self, sites: Tensor) -> tuple[Tensor, Tensor]:
        """For int64 sites: whether a voxel is there, and its row. The index is not empty."""
        places, *columns = sites.clamp(LEAST, MOST).unbind(-1)
        found = (sites == sites.int()).all(-1)
        for ordered, column in zip((*self._prefixes, self._keys), columns, strict=True):
            has_prefix, places = _search(ordered, _join(places, column))
            found &= has_prefix
        return found, self._rows[places]

    @property
    def _is_first(self) -> Tensor:
        return self._keys.diff(prepend=self._keys[:1] - 1) != 0


def _join(high: Tensor, low: Tensor) -> Tensor:
    return (high << 32) + (low - LEAST)


def _search(ordered: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    places = torch.searchsorted(ordered, keys).clamp_(max=len(ordered) - 1)
    return ordered[places] == keys, places
