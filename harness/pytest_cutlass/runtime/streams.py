"""CUDA streams and graphs."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch.cuda import CUDAGraph, Stream

_CYCLES_A_SECOND = 2e9  # about the fastest clock


class CaptureError(Exception):
    """The launch did something that a graph cannot hold."""


def current_stream() -> int:
    import torch

    return int(torch.cuda.current_stream().cuda_stream)


@contextlib.contextmanager
def side_stream() -> Iterator[None]:
    """Make current a stream that the default one meanwhile neither waits for nor holds up."""
    import torch

    usual = torch.cuda.current_stream()
    _side().wait_stream(usual)
    with torch.cuda.stream(_side()):
        yield
    usual.wait_stream(_side())


def stall(seconds: float) -> Callable[[], bool]:
    """Keep the current stream busy for about that long. The result tells whether that is over."""
    import torch

    torch.cuda._sleep(int(seconds * _CYCLES_A_SECOND))  # type: ignore[no-untyped-call]
    is_over: Callable[[], bool] = torch.cuda.current_stream().record_event().query
    return is_over


def capture(launch: Callable[[], None]) -> "CUDAGraph":
    """Raises what `launch` does, or `CaptureError`."""
    import torch

    graph = torch.cuda.CUDAGraph()
    # Not `torch.cuda.graph`, which collects garbage and empties the allocator each time.
    with side_stream(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        graph.capture_begin()
        try:
            launch()
        except Exception:
            with contextlib.suppress(RuntimeError):
                graph.capture_end()
            raise
        try:
            graph.capture_end()
        except RuntimeError as error:
            raise CaptureError(str(error).splitlines()[0]) from None
    return graph


@cache
def _side() -> "Stream":
    import torch

    return torch.cuda.Stream()  # type: ignore[no-untyped-call]
