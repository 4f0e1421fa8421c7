"""A GPU's properties."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int
    """90 for compute capability 9.0."""
    sm_count: int
    shared_bytes: int
    """The most that one thread block can have."""
    cuda: tuple[int, int]
    """The latest version that the driver supports."""
    address: str = "0"
    """What `CUDA_VISIBLE_DEVICES` must be for a process to see only this GPU."""
    memory_bytes: int = 0
    is_shared: bool = True
    """Several processes may use it at once."""
