"""The words of the command line. Every pytest run imports this, so it stays small."""

import enum

MAX_SAMPLE = 5000
"""Of the kernels that one glob of CUTLASS's names stands for."""


class BadInput(Exception):
    """A mistake in what the user supplied. The message is complete and needs no traceback."""


class Target(enum.StrEnum):
    """What a subject's code is built for."""

    SM80 = "sm80"
    SM90 = "sm90"
    SM100 = "sm100"
    SM120 = "sm120"
    CPU = "cpu"
    CUDA = "cuda"
    """A user's function or a plain test, on whichever GPU is there."""

    @property
    def is_architecture(self) -> bool:
        return self.startswith("sm")


class Family(enum.StrEnum):
    DENSE = "dense"
    SPARSE = "sparse"
    BLOCKSCALED = "blockscaled"
    STREAMK = "streamk"
    CONV = "conv"
    COMPRESS = "compress"
    VOXEL = "voxel"
    FUSED = "fused"
    PREFETCH = "prefetch"
    HELPERS = "helpers"
    EMULATED = "emulated"


class Stage(enum.StrEnum):
    BUILD = "build"
    HOST = "host"
    GPU = "gpu"
    CPU = "cpu"
    SPEED = "speed"


class Level(enum.IntEnum):
    """Each level includes the ones below it."""

    SMOKE = 1
    STANDARD = 2
    NIGHTLY = 3
