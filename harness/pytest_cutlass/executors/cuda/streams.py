"""CUDA streams and graphs."""

import contextlib
import ctypes
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from pytest_cutlass.core.deferred import driver, torch
from pytest_cutlass.executors.cuda.device import checked

_CYCLES_A_SECOND = 2e9  # about the fastest clock
# A GPU fault in any process sets the SMs' clocks back to zero. `torch.cuda._sleep` then spins until
# they have caught up, which can take minutes. This comparison is unsigned, so it ends at once.
_SPIN = b"""
.version 6.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 cycles) {
  .reg .u64 wanted, start, passed;
  .reg .pred is_early;
  ld.param.u64 wanted, [cycles];
  mov.u64 start, %clock64;
again:
  mov.u64 passed, %clock64;
  sub.u64 passed, passed, start;
  setp.lo.u64 is_early, passed, wanted;
  @is_early bra again;
  ret;
}
\0"""


class CaptureError(Exception):
    """The launch did something that a graph cannot hold."""


def current_stream() -> int:
    """Without the device, torch takes several times as long."""
    return int(torch.cuda.current_stream(torch.cuda.current_device()).cuda_stream)


@contextlib.contextmanager
def side_stream() -> Iterator[None]:
    """Make current a stream that the default one meanwhile neither waits for nor holds up."""
    usual = torch.cuda.current_stream()
    _side().wait_stream(usual)
    with torch.cuda.stream(_side()):
        yield
    usual.wait_stream(_side())


def stall(seconds: float) -> Callable[[], bool]:
    """Keep the current stream busy for about that long. The result tells whether that is over."""
    one, cycles = (1, 1, 1), ((int(seconds * _CYCLES_A_SECOND),), (ctypes.c_uint64,))
    checked(driver.cuLaunchKernel(_spin(), *one, *one, 0, current_stream(), cycles, 0))
    is_over: Callable[[], bool] = torch.cuda.current_stream().record_event().query
    return is_over


def capture(launch: Callable[[], None]) -> "torch.cuda.CUDAGraph":
    """Raises what `launch` does, or `CaptureError`."""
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
def _spin() -> Any:
    torch.cuda.synchronize()  # makes torch's context the current one
    return checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(_SPIN)), b"spin"))


@cache
def _side() -> "torch.cuda.Stream":
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]
