"""What a kernel must not do fails by name, and what is not modelled is never guessed."""

import numpy as np
import pytest
from simulated import FIRST_LINE, run

from pytest_cutlass.executors.executor import DeviceFault, Skipped
from pytest_cutlass.executors.simulator.interpreter import Pace

INIT = "setp.eq.u32 %p0, thread, 0; @%p0 mbarrier.init.shared.b64 [base], 2; bar.sync 0;"
WAIT = "AGAIN: mbarrier.try_wait.parity.shared.b64 %p1, [base], 0; @!%p1 bra AGAIN;"
ALLOCATE = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [base], 64;"
FREE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 64;"
READ_TMEM = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [{}];"
MATRIX, SHAPE = 1 << 46 | 64, 8 << 24 | 1 << 17 | 1 << 4


def mma(matrix=MATRIX, shape=SHAPE):
    return f"{ALLOCATE} tcgen05.mma.cta_group::1.kind::f16 [0], {matrix}, {MATRIX}, {shape}, 0;"


def fault(body, **launch):
    with pytest.raises(DeviceFault) as raised:
        run(body, x=np.zeros(16, np.uint32), **launch)
    return raised.value.finding


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("ld.volatile.v2.u32 {%r0, %r1}, [x+64];", "reads 8 bytes at byte 64 of x, which has 64"),
        ("st.u32 [x+-4], 1;", "writes 4 bytes at byte -4 of x"),
        ("ld.global.u32 %r0, [0]; st.u32 [x], %r0;", "0x0, far from every buffer"),
        ("st.global.u32 [x+2], 1;", "misaligned address: it is 2 bytes past a multiple of 4"),
        ("st.shared.u32 [base+1024], 1;", "at byte 1024 of shared memory, which has 1024 bytes"),
        ("ld.volatile.shared.u32 %r0, [base+-4];", "at byte -4 of shared memory"),
        (".local .align 4 .b8 l[8]; st.local.u32 [l+8], 1;", "byte 8 of its 8 local bytes"),
        ("mapa.shared::cluster.u32 %r0, base, 1; st.shared::cluster.u32 [%r0], 1;", "block 1 of"),
        (WAIT, "the mbarrier at shared byte 0 is not initialised"),
        (INIT + "@%p0 mbarrier.inval.shared.b64 [base];" + WAIT, "is not initialised"),
        ("TABLE: .branchtargets END; brx.idx 1, TABLE; END:", "it takes branch 1 of 1"),
        (ALLOCATE, "leaked tensor memory: the block exits with 64 columns"),
        (ALLOCATE + READ_TMEM.format(64), "column 64 of tensor memory, which is not allocated"),
        (ALLOCATE + FREE + READ_TMEM.format(0), "of tensor memory, which has been freed"),
        (ALLOCATE + READ_TMEM.format(32 << 16), "lane 32 of tensor memory is another warp's"),
        (mma(shape=SHAPE + (1 << 24)), "has invalid extents"),
        (mma(matrix=f"[{16 << 16}]") + INIT + WAIT, "in other lanes than d"),
        (mma(matrix=MATRIX | 3 << 61), "its matrix descriptor is 0x6000400000000040"),
        ("AGAIN: add.u32 %r0, %r0, 1; bra AGAIN;", "a runaway loop"),
        ("trap;", "a trap"),
    ],
)
def test_a_fault_is_named(body, words):
    assert words in fault(body).headline


def test_a_load_whose_result_nothing_reads_is_no_fault_since_ptxas_drops_it():
    body = "ld.shared.u32 %r0, [base+4096]; st.u32 [x], {};"
    run(body.format(1), x=(x := np.zeros(1, np.uint32)))
    assert x[0] == 1
    assert "illegal address" in fault(body.format("%r0")).headline


def test_a_fault_names_its_block_its_warp_and_its_line():
    body = """
        mov.u32 %r0, %ctaid.x;
        mad.lo.u32 %r0, %r0, 64, thread;
        setp.eq.u32 %p0, %r0, 170;
        @%p0 st.global.u32 [x+64], 1;
    """
    line = f"line {FIRST_LINE + 3} of the PTX (st.global.u32)"
    assert fault(body, threads=64, blocks=4).where == f"block (2, 0, 0), warp 1, at {line}"


def test_a_fault_names_the_source_that_the_compiler_has_noted():
    body = """
        .loc 1 9 4 // my file.py:9:4
        mov.u32 %r0, 1;
        .loc 2 43 17 // standard.py:43:17 @[ my file.py:12:8 @[ test_it.py:30 ] ]
        trap;
        .file 1 "/home/my file.py"
        .file 2 "/triton/standard.py"
    """
    source = "standard.py:43 from my file.py:12 from test_it.py:30"
    assert fault(body).where.endswith(f"at {source}, line {FIRST_LINE + 3} of the PTX (trap)")


def test_inlined_calls_are_followed_and_wrappers_left_out():
    body = """
        .loc 1 90 4
        .loc 2 50 3, function_name $L__info_string0, inlined_at 1 90 4
        .loc 2 20 3, function_name $L__info_string1, inlined_at 2 50 3
        mov.u32 %r0, 1;
        .loc 3 7 1, function_name $L__info_string2, inlined_at 2 20 3
        trap;
        .file 1 "/mine/kernel.cu"
        .file 2 "/x/include/cutlass/gemm/mainloop.hpp"
        .file 3 "/x/include/cutlass/arch/barrier.h"
    """
    assert "at mainloop.hpp:20 from kernel.cu:90, line" in fault(body).where


def test_a_launch_whose_blocks_keep_finishing_is_too_long_and_no_runaway():
    body = "mov.u32 %r0, 9999; AGAIN: sub.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra AGAIN;"
    with pytest.raises(Skipped, match="not simulated: a launch of more than 4194304 instructions"):
        run(body, blocks=200)


@pytest.mark.parametrize("pace", Pace)
def test_a_spin_that_shares_what_it_reads_is_a_deadlock_too(pace):
    body = """
        setp.eq.u32 %p0, thread, 0;
        AGAIN: bar.sync 0; @%p0 atom.cas.b32 %r0, [x], 1, 2; @%p0 st.shared.u32 [base], %r0;
        bar.sync 0; ld.shared.u32 %r1, [base]; setp.eq.u32 %p1, %r1, 0; @%p1 bra AGAIN;
    """
    assert "a deadlock" in fault(body, threads=64, pace=pace).headline


@pytest.mark.parametrize("pace", Pace)
def test_a_deadlock_says_what_each_warp_waits_for(pace):
    body = f"""
        {INIT} @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [base], 48;
        setp.lt.u32 %p2, thread, 32; @%p2 bar.sync 3, 64;
        {WAIT}
    """
    finding = fault(body, threads=96, pace=pace)
    assert "a deadlock" in finding.headline
    assert [line.strip() for line in dict(finding.notes)["waits"].splitlines()] == [
        "block (0, 0, 0), warp 0: barrier 3, which 32 of 64 threads have reached, at line"
        f" {FIRST_LINE + 1} of the PTX (bar.sync)",
        "block (0, 0, 0), warps 1 to 2: the mbarrier at shared byte 0, which lacks 1 of 2 arrivals"
        f" and 48 bytes, at line {FIRST_LINE + 2} of the PTX"
        " (mbarrier.try_wait.parity.shared.b64)",
    ]


def test_a_block_that_waits_for_one_that_cannot_start_is_a_deadlock():
    """Two blocks run at a time, and all wait for the last."""
    body = """
        mov.u32 %r0, %ctaid.x; mov.u32 %r1, %nctaid.x; add.u32 %r0, %r0, 1;
        setp.eq.u32 %p0, %r0, %r1; @%p0 st.release.gpu.global.u32 [x], 1;
        AGAIN: ld.acquire.gpu.global.u32 %r2, [x]; setp.eq.u32 %p1, %r2, 0; @%p1 bra AGAIN;
    """
    run(body, blocks=2, x=np.zeros(1, np.uint32))
    assert "a value in memory that nobody writes" in str(fault(body, blocks=3))


def test_a_write_to_a_block_that_has_exited_is_a_fault():
    body = """
        mov.u32 %r0, %cluster_ctarank; setp.eq.u32 %p0, %r0, 1; @%p0 ret;
        barrier.cluster.arrive; barrier.cluster.wait;
        mapa.shared::cluster.u32 %r0, base, 1; st.shared::cluster.u32 [%r0], 1;
    """
    assert "block 1, which has exited" in fault(body, blocks=2, cluster=2).headline


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("sin.approx.f32 %r0, %r1;", "sin.approx.f32"),
        ("mul.rz.f32 %r0, %r1, %r2;", "mul.rz.f32"),
        ("add.sat.s32 %r0, %r1, %r2;", "add.sat.s32"),
        ("add.f32 %r0, %r1, %r2, %r3;", "add.f32 with such operands"),
        ("mov.u64 %d0, %globaltimer;", "%globaltimer"),
        (mma(matrix=MATRIX | 1 << 49), "bit 49 of a matrix descriptor"),
        (mma(shape=SHAPE | 1 << 6), "bit 6 of an instruction descriptor"),
    ],
)
def test_what_is_unknown_is_not_simulated_and_matters_only_if_it_is_reached(body, name):
    with pytest.raises(Skipped) as raised:
        run(body)
    assert str(raised.value) == f"not simulated: {name}"
    run(f"ret; {body}")
