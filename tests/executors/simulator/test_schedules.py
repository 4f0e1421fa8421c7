"""Warps, lanes and asynchronous copies take turns in an order that a seed chooses."""

import numpy as np
import pytest
from simulated import run

from pytest_cutlass.executors.simulator.device import Schedules
from pytest_cutlass.executors.simulator.interpreter import Pace

OWN_WORD = "mul.wide.u32 %d0, thread, 4; add.u64 %d0, out, %d0;"


def arrivals(pace, seed):
    out, count = np.zeros(256, np.uint32), np.zeros(1, np.uint32)
    body = f"{OWN_WORD} atom.global.add.u32 %r0, [count], 1; st.global.u32 [%d0], %r0;"
    run(body, threads=256, pace=pace, seed=seed, out=out, count=count)
    return tuple(out)


def test_a_seed_fixes_the_order_and_other_seeds_give_others():
    assert arrivals(Pace.MIXED, 1) == arrivals(Pace.MIXED, 1)
    assert len({arrivals(Pace.MIXED, seed) for seed in range(8)}) > 4


def test_any_three_launches_in_a_row_have_every_pace():
    schedules = Schedules(5)
    paces = [schedules.take()[0] for _ in range(5)]
    assert all(set(paces[first : first + 3]) == set(Pace) for first in range(3))


@pytest.mark.parametrize(
    ("wait", "pace", "expected"),
    [
        ("cp.async.wait_group 0;", Pace.LATE_COPIES, 7),
        ("cp.async.wait_group 1;", Pace.LATE_COPIES, 0xFFFFFFFF),
        ("", Pace.LATE_WARPS, 7),
    ],
)
def test_a_late_copy_shows_a_missing_wait(wait, pace, expected):
    x = np.array([7, 0], np.uint32)
    copy = "cp.async.ca.shared.global [base], [x], 4; cp.async.commit_group;"
    run(
        f"{copy} {wait} ld.shared.u32 %r0, [base]; st.global.u32 [x+4], %r0;",
        threads=1,
        pace=pace,
        x=x,
    )
    assert x[1] == expected


@pytest.mark.parametrize(
    ("pace", "sizes"), [(Pace.LATE_COPIES, {4}), (Pace.LATE_WARPS, {2}), (Pace.MIXED, {2, 4})]
)
def test_the_paces_give_the_preferred_cluster_the_fallback_and_both(pace, sizes):
    out = np.zeros((64, 4), np.uint32)
    body = """
        mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 16, out; atom.global.add.u32 %r1, [%d0], 1;
        mov.u32 %r1, %cluster_nctaid.x; st.global.u32 [%d0+4], %r1;
        mov.u32 %r1, %cluster_ctarank; st.global.u32 [%d0+8], %r1;
    """
    run(body, threads=1, blocks=64, cluster=2, preferred_cluster=4, pace=pace, out=out)
    starts, size, rank, _ = out.T
    assert (starts == 1).all()
    assert set(size) == sizes
    assert (rank == np.arange(64) % size).all()
    assert (size.reshape(-1, 4) == size[::4, None]).all()


def test_lanes_that_have_split_meet_again_for_a_shuffle():
    out = np.zeros(32, np.uint32)
    body = f"""
        {OWN_WORD} mov.u32 %r0, 0; and.b32 %r1, thread, 1; setp.eq.u32 %p0, %r1, 1; @%p0 bra ODD;
        BACK: shfl.sync.bfly.b32 %r2, %r0, 1, 31, -1; st.global.u32 [%d0], %r2; ret;
        ODD: add.u32 %r0, %r0, 10; mul.lo.u32 %r3, thread, 10; setp.lt.u32 %p1, %r0, %r3;
        @%p1 bra ODD; bra BACK;
    """
    run(body, out=out)
    assert out.tolist() == [0 if lane % 2 else 10 * (lane + 1) for lane in range(32)]


def test_a_register_that_a_loop_carries_keeps_its_slot():
    """%r0 is last named early in the loop, and %r3 is first named after that."""
    out = np.zeros(1, np.uint32)
    body = """
        mov.u32 %r0, 3; mov.u32 %r1, 0;
        AGAIN: add.u32 %r1, %r1, %r0; mov.u32 %r3, 12; setp.lt.u32 %p0, %r1, %r3; @%p0 bra AGAIN;
        st.global.u32 [out], %r1;
    """
    run(body, out=out)
    assert out[0] == 12


def test_inline_assembly_reuses_names_in_scopes_of_its_own():
    out = np.zeros(1, np.uint32)
    scope = (
        "{ .reg .pred p; .reg .b32 %r1; mov.u32 %r1, 4; L: add.u32 %r0, %r0, 1; // a comment; {\n"
    )
    scope += "sub.u32 %r1, %r1, 1; setp.ne.u32 p, %r1, 0; @p bra L; }"
    run(
        f"mov.u32 %r0, 0; mov.u32 %r1, 100; {scope * 2} add.u32 %r0, %r0, %r1; st.u32 [out], %r0;",
        out=out,
    )
    assert out[0] == 108


def test_a_name_may_hold_a_dollar_sign():
    body = "{ .reg .pred __$temp3; setp.eq.u32 __$temp3, 1, 1; @__$temp3 st.u32 [x], 7;}"
    run(body, x=(x := np.zeros(1, np.uint32)))
    assert x[0] == 7
