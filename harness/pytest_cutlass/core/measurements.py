"""What verdicts carry besides words. Files store these, so a field may be added and not changed."""

import enum
from typing import Annotated

import msgspec

Positive = Annotated[float, msgspec.Meta(gt=0)]


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """A part of a file that later releases must read."""


class WrongTiles(Stored, frozen=True):
    """A small picture of an output."""

    rows: tuple[str, ...]
    """A digit for each cell: 0 if none of its elements is wrong, 9 if all are, else 1 to 8."""
    cell: tuple[int, int]
    """Its rows and columns. Batches lie on top of each other."""
    tile: tuple[int, int]
    shape: tuple[int, int]


class Clocks(Stored, frozen=True):
    """As found while sampling."""

    least_sm_mhz: int
    most_sm_mhz: int
    memory_mhz: int
    celsius: int
    throttling: tuple[str, ...] = ()


class Timing(Stored, frozen=True):
    device: str
    """The model of the GPU or the processor."""
    seconds: Positive
    """The median, as is the peer's."""
    peer: str
    peer_version: str
    peer_seconds: Positive
    ratio: Positive
    """Its time over the peer's, from neighbouring samples."""
    error: Annotated[float, msgspec.Meta(ge=0)]
    """The ratio's relative standard error, within this run."""
    tflops: float = 0.0
    """Pruned entries count. 0 for an operation that only moves data."""
    gigabytes_a_second: float = 0.0
    """Each operand read once, and the output written once."""
    driver: str = ""
    """Empty on a processor."""
    clocks: Clocks | None = None
    waits_for_host: bool = False
    """The subject synchronises, so its time includes some of the host's."""
    card: str = ""
    """The start of the GPU's UUID."""


class State(enum.StrEnum):
    STEADY = "steady"
    FASTER = "faster"
    NO_BASELINE = "no baseline"
    CANNOT_TELL = "cannot tell"
    SLOWER = "slower"


class Trend(Stored, frozen=True):
    """One case's history, up to and with this run."""

    state: State
    change: float
    """Against the baseline: 0.05 for 5% more time."""
    limit: float
    """The least change that would have failed."""
    points: tuple[float, ...]
    """The latest runs, oldest first, each as a change against the baseline."""
    first_run: str
    """When the first of the points was measured, as in "2026-12-25 03:10"; UTC."""
    since: str = ""
    """When it became slower or faster."""
    step: int | None = None
    """The index of that run among the points; None if it is not there."""
    runs_since: int = 0
    """With that run and the latest."""
    doubt: str = ""
    """Why it cannot tell."""
