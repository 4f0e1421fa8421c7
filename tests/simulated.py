"""Runs PTX that a test has written, and compiled kernels, on the simulator."""

import ctypes
import os
import textwrap
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from pytest_cutlass.emit.builder import default_cache
from pytest_cutlass.executors.simulator.device import WORKSPACE
from pytest_cutlass.executors.simulator.executor import Simulator
from pytest_cutlass.executors.simulator.interpreter import Buffer, Job, Pace, Program, Triple, load
from pytest_cutlass.executors.simulator.ptx import SHARED_START, read_entry
from pytest_cutlass.toolchain.compiler import MissingTool
from pytest_cutlass.toolchain.interpreter import build_interpreter

IS_THOROUGH = bool(os.getenv("PYTEST_CUTLASS_TEST_SLOW"))
slow = pytest.mark.skipif(not IS_THOROUGH, reason="PYTEST_CUTLASS_TEST_SLOW is not set")

MADE_UP_H100 = """
    from pytest_cutlass.executors.cuda import executor
    from pytest_cutlass.executors.executor import Gpu

    executor.find_gpu = lambda rank: Gpu("made-up H100", 90, 132, 2**18, (13, 0))
"""
"""A plugin under which a run finds that GPU."""

HEAD = """.extern .shared .align 1024 .b8 shared[];
.entry test({parameters}) {{
.reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<99>, thread, base; .reg .b64 %d<99>{pointers};
mov.u32 thread, %tid.x; mov.u32 base, shared; {loads}
"""
FIRST_LINE = HEAD.count("\n") + 1


@cache
def interpreter():
    try:
        return build_interpreter(default_cache()).library
    except MissingTool as missing:
        pytest.skip(str(missing))


def run(
    body,
    *,
    threads=32,
    blocks=1,
    cluster=1,
    preferred_cluster=0,
    shared=1024,
    capability=100,
    pace=Pace.LATE_COPIES,
    seed=0,
    races=None,
    **arrays,
):
    """Each array's address is in a register of its name. `base` is that of shared memory.

    Given `races`, it is tracked and returns them. Nobody has then written an array `workspace`.
    """
    head = HEAD.format(
        parameters=", ".join(f".param .u64 {name}_" for name in arrays),
        pointers="".join(f", {name}" for name in arrays),
        loads=" ".join(f"ld.param.u64 {name}, [{name}_];" for name in arrays),
    )
    entry = read_entry(f"{head}{textwrap.dedent(body).strip()}\n}}", "test")
    marks = {name: np.zeros(x.nbytes, np.uint8) for name, x in arrays.items() if name == WORKSPACE}
    buffers = [
        Buffer(name.encode(), x.ctypes.data, x.nbytes, name in marks and marks[name].ctypes.data)
        for name, x in arrays.items()
    ]
    job = Job(
        parameters=b"".join(each.start.to_bytes(8, "little") for each in buffers),
        buffers=(Buffer * len(buffers))(*buffers),
        seed=seed,
        budget=2**22,
        grid=Triple(blocks, 1, 1),
        block=Triple(threads, 1, 1),
        cluster=Triple(cluster, 1, 1),
        preferred_cluster=Triple(preferred_cluster, 1, 1),
        parameter_bytes=entry.parameters.end,
        local_bytes=entry.local.end,
        shared_start=SHARED_START,
        shared_end=SHARED_START + shared,
        buffer_count=len(buffers),
        resident_clusters=2,
        sm_count=2 * cluster,
        capability=capability,
        pace=pace,
    )
    Program(interpreter(), entry).run(job, races)
    return [*(races or {}).values()]


def map_of(tensor):
    """A tensor map of 1 row of 20 bytes, in boxes of 2 rows of 48."""
    address = load(interpreter()).simulator_driver_function(b"cuTensorMapEncodeTiled", 90)
    room = np.zeros(256, np.uint8)
    tensor_map = room[-room.ctypes.data % 128 :][:128]
    to, base = (ctypes.c_void_p(each.ctypes.data) for each in (tensor_map, tensor))
    extents, strides = (ctypes.c_uint64 * 2)(20, 1), (ctypes.c_uint64 * 1)(48)
    box, steps = (ctypes.c_int * 2)(48, 2), (ctypes.c_int * 2)(1, 1)
    encode = ctypes.CFUNCTYPE(ctypes.c_int)(address)
    assert encode(to, 0, 2, base, extents, strides, box, steps, 0, 0, 0, 0) == 0
    return tensor_map


def on_the_simulator(subject, capability=0):
    """On a GPU of that compute capability; by default on its target's."""
    simulator = Simulator.of(subject.kernel.architecture)
    capability = capability or simulator.capability
    return replace(
        subject, executor=replace(simulator, interpreter=interpreter(), capability=capability)
    )
