"""A box of 2 rows of 48 bytes, which overhangs a tensor of 1 row of 20."""

import ctypes

import numpy as np
from simulated import interpreter, run

from pytest_cutlass.executors.simulator.interpreter import load

COPY = "cp.async.bulk.tensor.2d"


def map_of(tensor):
    address = load(interpreter()).simulator_driver_function(b"cuTensorMapEncodeTiled", 90)
    room = np.zeros(256, np.uint8)
    tensor_map = room[-room.ctypes.data % 128 :][:128]
    to, base = (ctypes.c_void_p(each.ctypes.data) for each in (tensor_map, tensor))
    extents, strides = (ctypes.c_uint64 * 2)(20, 1), (ctypes.c_uint64 * 1)(48)
    box, steps = (ctypes.c_int * 2)(48, 2), (ctypes.c_int * 2)(1, 1)
    encode = ctypes.CFUNCTYPE(ctypes.c_int)(address)
    assert encode(to, 0, 2, base, extents, strides, box, steps, 0, 0, 0, 0) == 0
    return tensor_map


def test_a_load_fills_with_zeros_and_counts_its_whole_box():
    body = f"""
        mbarrier.init.shared.b64 [base+512], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [base+512], 96;
        {COPY}.shared::cluster.global.mbarrier::complete_tx::bytes
            [base], [map, {{0, 0}}], [base+512];
        AGAIN: mbarrier.try_wait.parity.shared.b64 %p1, [base+512], 0; @!%p1 bra AGAIN;
    """
    for i in range(0, 96, 8):
        body += f"ld.shared.u64 %d0, [base+{i}]; st.u64 [seen+{i}], %d0;"
    x, seen = np.arange(1, 97, dtype=np.uint8), np.ones(96, np.uint8)
    run(body, threads=1, x=x, map=map_of(x), seen=seen)
    assert seen.tolist() == [*range(1, 21), *76 * [0]]


def test_a_store_writes_whole_chunks_as_an_h100_does():
    body = f"{COPY}.global.shared::cta.bulk_group [map, {{0, 0}}], [base];"
    x = np.zeros(96, np.uint8)
    run(body, threads=1, x=x, map=map_of(x))
    assert np.flatnonzero(x).tolist() == [*range(32)]
