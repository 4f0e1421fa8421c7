import contextlib
import time
from types import SimpleNamespace

import pytest
import torch
from hardware import on_a_gpu

from pytest_cutlass.core.child import Child, Fatal
from pytest_cutlass.executors.cuda import streams
from pytest_cutlass.executors.cuda.device import synchronize
from pytest_cutlass.executors.cuda.pages import fenced


def write_past_the_end(excess):
    pages = fenced(1)
    longer = pages.__cuda_array_interface__ | {"shape": (len(pages) + excess,)}
    torch.as_tensor(SimpleNamespace(__cuda_array_interface__=longer), device="cuda").fill_(1)
    synchronize()


def fault(child):
    with pytest.raises(Fatal, match="illegal address"):
        child.call(write_past_the_end, 16)


@on_a_gpu
def test_a_stall_does_not_wait_for_a_clock_that_another_process_has_reset():
    """The first fault makes sure that the clock has only seconds to catch up after the second."""
    with contextlib.closing(Child()) as first, contextlib.closing(Child()) as second:
        for child in first, second:
            child.call(write_past_the_end, 0)
        streams.stall(0)
        fault(first)
        time.sleep(6)
        is_over = streams.stall(1)
        fault(second)
        time.sleep(2)
        assert is_over()
