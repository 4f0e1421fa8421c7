"""Instructions in which a warp's lanes meet or part, and those with several results."""

import functools
import operator

import numpy as np
import pytest
from simulated import run

LOAD = "mad.wide.u32 %d0, thread, 4, x; ld.u32 %r0, [%d0];"
STORE = "st.u32 [%d0], %r1;"


@pytest.mark.parametrize(
    ("name", "dtype", "reduce"),
    [
        ("add.s32", np.int32, operator.add),
        ("min.s32", np.int32, min),
        ("max.u32", np.uint32, max),
        ("xor.b32", np.int32, operator.xor),
        ("or.b32", np.int32, operator.or_),
        ("min.f32", np.float32, min),
        ("max.abs.f32", np.float32, lambda x, y: max(abs(x), abs(y))),
    ],
)
def test_a_reduction_covers_the_lanes_that_each_names(name, dtype, reduce):
    x = np.random.default_rng(0).integers(-999, 500, 32).astype(dtype)
    expected = np.repeat([functools.reduce(reduce, half) for half in x.reshape(2, 16)], 16)
    members = "and.b32 %r2, thread, 16; shl.b32 %r2, 0xffff, %r2;"
    run(f"{LOAD} {members} redux.sync.{name} %r1, %r0, %r2; {STORE}", x=x)
    assert x.tolist() == expected.tolist()


def test_each_lane_takes_the_branch_of_its_own_index():
    body = f"""
        {LOAD} TABLE: .branchtargets
            A,
            B, A;
        brx.idx %r0, TABLE;
        B: mov.u32 %r1, 20; bra END; A: mov.u32 %r1, 10; END: {STORE}
    """
    x = np.arange(32, dtype=np.int32) % 3
    run(body, x=x)
    assert x.tolist() == ([10, 20, 10] * 11)[:32]


def test_a_comparison_of_pairs_gives_the_lower_one_first():
    body = f"""
        {LOAD} setp.gt.f16x2 %p0|%p1, %r0, 0;
        selp.u32 %r1, 1, 0, %p0; @%p1 add.u32 %r1, %r1, 2; {STORE}
    """
    x = np.float16([1, -1, -1, 1, 2, 2, np.nan, 0]).view(np.int32)
    run(body, threads=4, x=x)
    assert x.tolist() == [1, 2, 3, 0]


def test_atomics_add_each_element_of_a_vector():
    body = """
        createpolicy.fractional.L2::evict_last.b64 %d1, 1.0;
        atom.global.add.v2.f32 {%r0, %r1}, [x], {1.0, 2.0};
        mad.wide.u32 %d0, thread, 8, old; st.L2::cache_hint.v2.u32 [%d0], {%r0, %r1}, %d1;
        red.global.add.noftz.v4.f16 [halves], {0x3c00, 0x4000, 0, 0xbc00};
    """
    x, old, halves = np.float32([10, 20]), np.zeros((3, 2), np.float32), np.ones(4, np.float16)
    run(body, threads=3, x=x, old=old, halves=halves)
    assert (x.tolist(), halves.tolist()) == ([13, 26], [4, 7, 1, -2])
    assert sorted(old.tolist()) == [[10, 20], [11, 22], [12, 24]]
