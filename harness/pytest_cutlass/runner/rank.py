"""A worker's place among those of its host, which chooses its GPU and its cores."""

from typing import NamedTuple


class Rank(NamedTuple):
    number: int = 0
    of: int = 1
    """The workers on this host."""
    run: str = ""
    """The same for all workers of one run."""
