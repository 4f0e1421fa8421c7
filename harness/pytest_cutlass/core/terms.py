"""The words of the command line. Every pytest run imports this, so it stays small."""

import enum
from pathlib import Path
from typing import NamedTuple

MAX_SAMPLE = 5000
"""The most kernels that one glob of CUTLASS's names stands for."""


class BadInput(Exception):
    """A mistake in what the user supplied. The message is complete and needs no traceback."""


def _architectures() -> list[str]:
    """The names of the records in `arch/`, oldest first. To import them would take NumPy."""
    names = (file.stem for file in Path(__file__).parents[1].glob("arch/sm*.py"))
    return sorted(names, key=lambda name: int(name[2:]))


class Target(enum.StrEnum):
    """What a subject's code is built for.

    mypy knows no architecture's member, so the source must ask its record, and not for its name.
    """

    _ignore_ = "each"
    for each in _architectures():
        vars()[each.upper()] = each
    CPU = "cpu"
    CUDA = "cuda"
    """A user's function or a standalone test, on whichever GPU is there."""

    @property
    def is_architecture(self) -> bool:
        return self.startswith("sm")


class Family(enum.StrEnum):
    """The catalogue of families. Each is a marker, and has its code in `families/`."""

    DENSE = "dense"
    SPARSE = "sparse"
    BLOCKSCALED = "blockscaled"
    GROUPED = "grouped"
    STREAMK = "streamk"
    CONV = "conv"
    COMPRESS = "compress"
    VOXEL = "voxel"
    FUSED = "fused"
    PREFETCH = "prefetch"
    HELPERS = "helpers"
    EMULATED = "emulated"
    """Only in stored reports: Blackwell's formats, decoded for an sm90 kernel."""


class Stage(enum.StrEnum):
    BUILD = "build"
    HOST = "host"
    SIM = "sim"
    GPU = "gpu"
    CPU = "cpu"
    SPEED = "speed"


class Simulate(enum.StrEnum):
    """For which kernels the `sim` stage runs."""

    AUTO = "auto"
    """Those that this machine's GPU cannot run."""
    ALWAYS = "always"
    NEVER = "never"


class Level(enum.IntEnum):
    """Each level includes the ones below it."""

    SMOKE = 1
    STANDARD = 2
    NIGHTLY = 3


class Rank(NamedTuple):
    """A worker's place among those of its host, which chooses its GPU and its cores."""

    number: int = 0
    of: int = 1
    """The workers on this host."""
    run: str = ""
    """The same for all workers of one run."""
