"""A box of 2 rows of 48 bytes, which overhangs a tensor of 1 row of 20."""

import ml_dtypes
import numpy as np
import pytest
from simulated import map_of, run

from pytest_cutlass.executors.executor import DeviceFault

COPY = "cp.async.bulk.tensor.2d"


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


TAKE = "".join(
    f"ld.u64 %d0, [map+{i}]; st.shared.u64 [base+{256 + i}], %d0;" for i in range(0, 128, 8)
)
REPLACE = "@%p0 tensormap.replace.tile.global_{}.shared::cta.b1024.b{} [base+256], {};"
PUBLISH = (
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
    " [map], [base+256], 128;"
)
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [map], 128;"
WAIT = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
STORE = f"@%p0 {COPY}.global.shared::cta.bulk_group [map, {{0, 0}}], [base];"
LOAD = f"""
    @%p0 mbarrier.init.shared.b64 [base+512], 1;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [base+512], 96;
    @%p0 {COPY}.shared::cluster.global.mbarrier::complete_tx::bytes
        [base+640], [map, {{0, 0}}], [base+512];
"""
LANDED = "AGAIN: mbarrier.try_wait.parity.shared.b64 %p1, [base+512], 0; @!%p1 bra AGAIN;"
TO_Y = REPLACE.format("address", 64, "y")


def with_a_map(lines, **options):
    """Runs a warp that has a copy of x's map in shared memory."""
    x, y = np.zeros(96, np.uint8), np.zeros(96, np.uint8)
    body = "\n".join(["setp.eq.u32 %p0, thread, 0;", TAKE, *lines])
    return run(body, x=x, y=y, map=map_of(x), **options), x, y


def written(*lines):
    """The bytes that it stores in x and in y."""
    _, x, y = with_a_map(lines)
    return np.flatnonzero(x).tolist(), np.flatnonzero(y).tolist()


def map_races(*lines):
    races, *_ = with_a_map(lines, races={})
    return [each for each in races if each.where.endswith("of map")]


def test_a_kernel_replaces_the_address_extents_and_stride_of_a_map():
    fields = ("dim", 32, "0, 16"), ("dim", 32, "1, 2"), ("stride", 64, "0, 64")
    changes = (REPLACE.format(*each) for each in fields)
    assert written(TO_Y, *changes, PUBLISH, ACQUIRE, STORE) == ([], [*range(16), *range(64, 80)])


def test_a_map_is_replaced_in_global_memory_too():
    replace = "@%p0 tensormap.replace.tile.global_address.global.b1024.b64 [map], y;"
    release = "fence.proxy.tensormap::generic.release.gpu;"
    assert written(replace, release, ACQUIRE, STORE) == ([], [*range(32)])


@pytest.mark.parametrize(("copy", "end", "in_x"), [(STORE, WAIT, [*range(32)]), (LOAD, LANDED, [])])
def test_a_map_may_change_only_after_a_wait_for_the_copies_that_read_it(copy, end, in_x):
    for wait, rest in (WAIT, end), (end, ""):
        assert written(copy, TO_Y, wait, PUBLISH, rest, ACQUIRE, STORE) == (in_x, [*range(32)])
        assert not map_races(copy, TO_Y, wait, PUBLISH, rest, ACQUIRE, STORE)
    (race,) = map_races(copy, TO_Y, PUBLISH, end)
    assert "missing cp.async.bulk.wait_group" in str(race)


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ((TO_Y, PUBLISH, STORE), "no fence has acquired it"),
        ((TO_Y, ACQUIRE, PUBLISH, LOAD), "no fence has acquired it"),
        ((REPLACE.format("stride", 64, "0, 40"), PUBLISH, ACQUIRE, STORE), "misaligned"),
        ((REPLACE.format("stride", 64, "4, 16"),), "no such field 4"),
        ((PUBLISH.replace("128", "64"),), "gives a tensor map 64 bytes"),
    ],
)
def test_a_bad_update_is_a_fault(lines, fault):
    with pytest.raises(DeviceFault, match=fault):
        written(*lines)


def test_a_fence_may_name_no_map():
    assert written("mov.u64 %d1, 0;", ACQUIRE.replace("[map]", "[%d1]"), STORE)[0] == [*range(32)]


def built(**changes):
    """PTX that makes a map of y from zeros: one row of 10 elements, in boxes of 24."""
    fields = {"rank": "1", "elemtype": "10", "swizzle_mode": "0", "fill_mode": "0"}
    fields |= {"interleave_layout": "0", "global_address": "y", "global_stride": "0, 48"}
    lines = [f"st.shared.u64 [base+{256 + i}], 0;" for i in range(0, 128, 8)]
    extents = {"global_dim": (10, 1), "box_dim": (24, 2), "element_stride": (1, 1)}
    for name, value in (fields | extents | changes).items():
        values = [value] if isinstance(value, str) else [f"{i}, {x}" for i, x in enumerate(value)]
        replace = REPLACE.replace("global_", "")
        lines += (
            replace.format(name, 64 if name[7:] in ("address", "stride") else 32, x) for x in values
        )
    return *lines, PUBLISH, ACQUIRE


@pytest.mark.parametrize(("type", "count"), [("0", 16), ("10", 32), ("7", 48), ("9", 80)])
def test_a_kernel_builds_a_map_from_zeros(type, count):
    assert written(*built(elemtype=type, box_dim=(16, 2)), STORE) == ([], [*range(count)])


@pytest.mark.parametrize(
    "change", [{"box_dim": (24, 0)}, {"box_dim": (4, 2)}, {"swizzle_mode": "1"}]
)
def test_a_built_map_is_held_to_the_drivers_rules(change):
    with pytest.raises(DeviceFault, match="its tensor map's box is invalid"):
        written(*built(**change), STORE)


@pytest.mark.parametrize(
    ("type", "dtype"),
    [("3", np.int32), ("6", np.float16), ("7", np.float32), ("10", ml_dtypes.bfloat16)],
)
def test_a_reducing_store_adds_in_the_maps_type(type, dtype):
    y, addend = np.arange(24).astype(dtype), np.full(8, 3, dtype)
    fill = (
        f"st.shared.u64 [base+{8 * i}], {word};" for i, word in enumerate(addend.view(np.uint64))
    )
    add = STORE.replace("cp.", "cp.reduce.").replace(".bulk_group", ".add.bulk_group")
    lines = "setp.eq.u32 %p0, thread, 0;", *fill, *built(elemtype=type, box_dim=(8, 1)), add
    run("\n".join(lines), y=y, map=map_of(y))
    assert y.tolist() == [*range(3, 11), *range(8, 24)]
