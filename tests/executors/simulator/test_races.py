"""Small kernels that are sound, and race under every pace without any one <<piece>> of them.

After a piece comes what its race must say. In each kernel, %p0 is warp 0, %p1 is warp 1, %p2 is
thread 0, and %p3 is block 0.
"""

import re

import numpy as np
import pytest
from simulated import FIRST_LINE, map_of, run

from pytest_cutlass.executors.executor import DeviceFault
from pytest_cutlass.executors.simulator.interpreter import Pace

PIECE = re.compile(r"<<(.*?)=>(.*?)>>", re.DOTALL)
START = (
    "shr.u32 %r0, thread, 5; setp.eq.u32 %p0, %r0, 0; setp.eq.u32 %p1, %r0, 1;"
    " setp.eq.u32 %p2, thread, 0; mov.u32 %r0, %ctaid.x; setp.eq.u32 %p3, %r0, 0;"
)
OUTPUT = "st.global.u32 [out], %r1;"
LOOK = f"ld.shared.u32 %r1, [base]; {OUTPUT}"
BARRIERS = "".join(f"@%p2 mbarrier.init.shared.b64 [base+{at}], 1;" for at in (512, 520))
BARRIERS += "bar.sync 0;"
LOAD = """
    mbarrier.arrive.expect_tx.shared.b64 _, [base+512], 16;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [base], [x], 16, [base+512];
"""
ONE_LANE_EACH = "and.b32 %r0, thread, 31; setp.ne.u32 %p4, %r0, 0; @%p4 ret;"
TMEM = "@%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [base+528], 32;"
FREE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 32;"
TMEM_LOAD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [0];"
COMMIT = "@%p2 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [base+512];"
OWN_CHUNK = "shl.b32 %r2, thread, 4; add.u32 %r2, %r2, base;"
FILL = f"{OWN_CHUNK} st.shared.v4.u32 [%r2+1024], {{thread, 1, 2, 3}};"
# Of that chunk for each of 128 rows, as wgmma and as tcgen05 take it.
MATRIX = "add.u32 %r3, base, 1024; shr.u32 %r3, %r3, 4; cvt.u64.u32 %d1, %r3;"
MATRIX += "or.b64 %d1, %d1, 0x800000000; or.b64 %d2, %d1, 0x400000000000;"


def wait(offset=512, parity=0):
    test = f"mbarrier.try_wait.parity.shared.b64 p, [base+{offset}], {parity}"
    return f"{{ .reg .pred p; AGAIN: {test}; @!p bra AGAIN; }}"


def arrive(offset=512):
    return f"mbarrier.arrive.shared.b64 _, [base+{offset}];"


def spin(load):
    return f"{{ .reg .pred p; AGAIN: {load} %r5, [flag]; setp.eq.u32 p, %r5, 0; @p bra AGAIN; }}"


KERNELS = {
    "a barrier": f"""
        @%p2 st.shared.u32 [base], 7; <<bar.sync 0; => a barrier between them>>
        @%p1 ld.shared.u32 %r1, [base]; @%p1 {OUTPUT}
        <<bar.sync 0; => nothing orders>> @%p2 st.shared.u32 [base], 8;
    """,
    "two writes": f"""
        @%p0 st.shared.u32 [base], 7; <<bar.sync 0; => the write and the other write>>
        @%p1 st.shared.u32 [base], 8; bar.sync 0; @%p1 ret; {LOOK}
    """,
    "a write": f"@%p1 ret; <<st.shared.u32 [base], 7; => nobody has written>> {LOOK}",
    "cp.async": f"""
        @%p2 cp.async.ca.shared.global [base], [x], 4;
        <<cp.async.commit_group; => cp.async.wait_group>>
        <<cp.async.wait_group 0; => cp.async.wait_group>> bar.sync 0; @%p0 ret; {LOOK}
    """,
    "cp.async with an mbarrier": f"""
        {BARRIERS} {ONE_LANE_EACH} @%p1 bra READ;
        cp.async.ca.shared.global [base], [x], 4;
        cp.async.mbarrier.arrive.noinc.shared.b64 [base+512]; ret;
        READ: <<{wait()} => nothing orders>> {LOOK}
    """,
    "a stage of a pipeline": f"""
        {BARRIERS} {ONE_LANE_EACH} @%p1 bra READ;
        {LOAD} {wait()} <<{wait(520)} => the mbarrier at shared byte 512>>
        add.u64 x, x, 16; {LOAD} {wait(parity=1)} ret;
        READ: {wait()} {LOOK} {arrive(520)}
    """,
    "a bulk load": f"""
        {BARRIERS} {ONE_LANE_EACH} @%p1 bra READ; {LOAD} {wait()} ret;
        READ: <<{wait()} => the mbarrier at shared byte 512>> {LOOK}
    """,
    "a look ahead": f"""
        {BARRIERS} {ONE_LANE_EACH} @%p1 bra READ; {LOAD} {wait()} st.relaxed.gpu.u32 [flag], 1; ret;
        READ: {spin("ld.relaxed.gpu.u32")} mbarrier.test_wait.parity.shared.b64 %p5, [base+512], 0;
        @%p5 bra LANDED; <<{wait()} => the mbarrier at shared byte 512>> LANDED: {LOOK}
    """,
    "lanes that have parted": f"""
        {BARRIERS} @%p1 bra WRITE; @%p2 bra READ; {wait()} @%p0 st.relaxed.gpu.u32 [flag], 1; ret;
        READ: {spin("ld.relaxed.gpu.u32")} <<{wait()} => nothing orders>> {LOOK} ret;
        WRITE: {ONE_LANE_EACH} st.shared.u32 [base], 7; {arrive()}
    """,
    "a TMA store by every lane": f"""
        @%p1 ret; {OWN_CHUNK} st.shared.v4.u32 [%r2], {{1, 2, 3, 4}};
        <<fence.proxy.async; => missing fence.proxy.async>>
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {{0, 0}}], [base];
        cp.async.bulk.commit_group;
        <<cp.async.bulk.wait_group.read 0; => missing cp.async.bulk.wait_group>>
        st.shared.u32 [base], 8;
    """,
    "an mbarrier's start": f"""
        @%p2 mbarrier.init.shared.b64 [base+512], 1;
        <<bar.sync 0; => the write and the arrival>> {ONE_LANE_EACH} @%p1 {arrive()}
    """,
    "a relaxed signal": f"""
        {BARRIERS} {ONE_LANE_EACH} @%p1 bra READ;
        mbarrier.arrive.expect_tx.shared.b64 _, [base+512], 4; st.shared.u32 [base], 7;
        <<fence.release.sync_restrict::shared::cta.cluster; => a fence that releases the write>>
        mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [base+512], 4; ret;
        READ: {wait()} {LOOK}
    """,
    "a phase": f"""
        {BARRIERS} {ONE_LANE_EACH} @%p1 bra FOLLOW;
        {arrive()} <<{wait(520)} => may miss its phase>> {arrive()} ret;
        FOLLOW: {wait()} {arrive(520)}
    """,
    "wgmma": f"""
        {FILL} {MATRIX} <<fence.proxy.async; => missing fence.proxy.async>> bar.sync 0;
        wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8 {{%r1, %r4, %r5, %r6}}, %d1, %d1, 0;
        <<wgmma.commit_group.sync.aligned; => missing wgmma.wait_group>>
        <<wgmma.wait_group.sync.aligned 0; => missing wgmma.wait_group>>
        bar.sync 0; st.shared.u32 [%r2+1024], 9; @%p2 {OUTPUT}
    """,
    "tcgen05.st": f"""
        @!%p0 ret; {TMEM} tcgen05.st.sync.aligned.32x32b.x1.b32 [0], {{thread}};
        <<tcgen05.wait::st.sync.aligned; => missing tcgen05.wait::st>>
        {TMEM_LOAD} <<tcgen05.wait::ld.sync.aligned; => missing tcgen05.wait::ld>> {FREE}
        @%p2 {OUTPUT}
    """,
    "a free after the loaded value's store": f"""
        @!%p0 ret; {TMEM} tcgen05.st.sync.aligned.32x32b.x1.b32 [0], {{thread}};
        tcgen05.wait::st.sync.aligned; {TMEM_LOAD} @%p2 {OUTPUT} {FREE}
    """,
    "a copy after the loaded value's store": f"""
        {TMEM} {FILL} {MATRIX} fence.proxy.async; {BARRIERS} @!%p0 ret;
        tcgen05.st.sync.aligned.32x32b.x1.b32 [0], {{thread}}; tcgen05.wait::st.sync.aligned;
        {TMEM_LOAD} @%p2 {OUTPUT} <<tcgen05.wait::ld.sync.aligned; => missing tcgen05.wait::ld>>
        @%p2 tcgen05.cp.cta_group::1.128x128b [0], %d2; {COMMIT} {wait()} {FREE}
    """,
    "tcgen05.cp": f"""
        {TMEM} {FILL} {MATRIX} <<fence.proxy.async; => missing fence.proxy.async>> {BARRIERS}
        @%p2 tcgen05.cp.cta_group::1.128x128b [0], %d2; {COMMIT}
        @!%p0 ret; <<{wait()} => the mbarrier of a tcgen05.commit>>
        {TMEM_LOAD} tcgen05.wait::ld.sync.aligned; @%p2 {OUTPUT} {wait()} {FREE}
    """,
    "a cluster": f"""
        @!%p0 ret; st.shared.u32 [base], 7;
        <<fence.acq_rel.cluster; => a fence that releases the write>>
        barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        mapa.shared::cluster.u32 %r2, base, 1; @%p3 ld.shared::cluster.u32 %r1, [%r2];
        @%p3 {OUTPUT} <<barrier.cluster.arrive; barrier.cluster.wait; => exit>>
    """,
    "a remote mbarrier": f"""
        @%p2 mbarrier.init.shared.b64 [base+512], 1;
        <<fence.mbarrier_init.release.cluster; => a fence that releases the write>>
        barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        @!%p2 ret; @%p3 bra SEND; {wait()} ret;
        SEND: mapa.shared::cluster.u32 %r2, base, 1;
        mbarrier.arrive.shared::cluster.b64 _, [%r2+512];
    """,
    "a flag": f"""
        @!%p3 bra READ; @%p1 st.u32 [workspace], 7; <<bar.sync 0; => of workspace>>
        <<@%p2 fence.acq_rel.gpu; => a fence that releases the write>>
        @%p2 red.relaxed.gpu.add.u32 [flag], 1; ret;
        READ: @!%p2 ret; {spin("ld.relaxed.gpu.u32")} <<fence.acq_rel.gpu; => a flag between them>>
        ld.u32 %r1, [workspace]; {OUTPUT}
    """,
    "a flag's scope": f"""
        @!%p2 ret; @!%p3 bra READ; st.u32 [x], 7; <<fence.sc.gpu; => of x>> fence.sc.cta;
        st.relaxed.gpu.u32 [flag], 1; ret;
        READ: {spin("ld.acquire.gpu.u32")} ld.u32 %r1, [x]; {OUTPUT}
    """,
    "a workspace": f"""
        @!%p2 ret; <<st.u32 [workspace], 7; => nobody has written>>
        ld.u32 %r1, [workspace]; {OUTPUT}
    """,
}
LOST = {
    "a cluster": "has exited",
    "an mbarrier's start": "not initialised",
    "a phase": "a deadlock",
}
LOST["a stage of a pipeline"] = "a deadlock"
LAUNCHES = {
    "wgmma": {"threads": 128, "capability": 90},
    "tcgen05.cp": {"threads": 128},
    "a copy after the loaded value's store": {"threads": 128},
    "a cluster": {"blocks": 2, "cluster": 2},
    "a remote mbarrier": {"blocks": 2, "cluster": 2},
    "a flag": {"blocks": 2},
    "a flag's scope": {"blocks": 2},
}


def races(body, pace=Pace.LATE_COPIES, out=None, **launch):
    arrays = {name: np.zeros(4, np.uint32) for name in ("flag", "workspace")}
    arrays |= {"x": np.arange(8, dtype=np.uint32) + 3, "out": out}
    if out is None:
        arrays["out"] = np.zeros(1, np.uint32)
    arrays["y"] = np.zeros(96, np.uint8)
    arrays["map"] = map_of(arrays["y"])
    launch = {"threads": 64, "shared": 4096, "races": {}} | launch
    return run(START + body, pace=pace, seed=int(pace), **launch, **arrays)


@pytest.mark.parametrize("pace", Pace)
@pytest.mark.parametrize("name", KERNELS)
def test_a_sound_kernel_has_no_race(name, pace):
    assert races(PIECE.sub(r"\1", KERNELS[name]), pace, **LAUNCHES.get(name, {})) == []


@pytest.mark.parametrize("pace", Pace)
@pytest.mark.parametrize(
    ("name", "piece"),
    [
        pytest.param(name, piece, id=f"{name}-{number}")
        for name, body in KERNELS.items()
        for number, piece in enumerate(PIECE.finditer(body))
    ],
)
def test_one_launch_shows_what_is_missing(name, piece, pace):
    body = PIECE.sub(r"\1", piece.string[: piece.start()] + piece.string[piece.end() :])
    expected = piece[2].strip()
    try:
        said = "\n".join(map(str, races(body, pace, **LAUNCHES.get(name, {}))))
    except DeviceFault as fault:  # this schedule has lost the race
        said, expected = str(fault), LOST[name]
    assert expected in said


def test_a_race_names_both_accesses_and_their_place():
    body = f"@%p2 st.shared.u32 [base+8], 7;\n@%p0 ret; ld.shared.u32 %r1, [base+8]; {OUTPUT}"
    (race,) = races(body)
    assert race.where == "byte 8 of the shared memory of block (0, 0, 0)"
    assert dict(race.notes) == {
        "write": f"block (0, 0, 0), warp 0, at line {FIRST_LINE} of the PTX (st.shared.u32)",
        "read": f"block (0, 0, 0), warp 1, at line {FIRST_LINE + 1} of the PTX (ld.shared.u32)",
        "missing": "a barrier between them, or an mbarrier's arrival and wait",
    }


@pytest.mark.parametrize("pace", Pace)
@pytest.mark.parametrize(
    "body",
    [
        pytest.param(
            f"@%p2 st.shared.u32 [base], 7; @%p0 ret; ld.shared.u32 %r1, [base];"
            f" and.b32 %r1, %r1, 0; {OUTPUT}",
            id="a value that is discarded",
        ),
        pytest.param(
            f"st.shared.u32 [base], 7; bar.sync 0; @%p0 ret; {LOOK}", id="writes of one value"
        ),
        pytest.param(
            f"@%p0 st.shared.u16 [base], 7; @%p1 st.shared.u16 [base+2], 8; bar.sync 0;"
            f" @%p0 ret; {LOOK}",
            id="neighbouring bytes",
        ),
        pytest.param("red.add.u32 [out], 1;", id="atomics"),
    ],
)
def test_what_cannot_change_the_output_is_no_race(body, pace):
    assert races(body, pace) == []


def test_the_report_names_the_race_that_matters_among_harmless_ones():
    discarded = "".join(
        f"ld.shared.u32 %r2, [base+{4 * i}]; and.b32 %r3, %r2, 0;\n" for i in range(3)
    )
    (race,) = races(f"@%p0 ret; {discarded} ld.shared.u16 %r1, [base+64]; {OUTPUT} {discarded}")
    assert race.where.startswith("byte 64 ")


@pytest.mark.parametrize("writer", ["%p0", "%p1"])
def test_a_later_launch_adds_only_races_of_new_kinds(writer):
    def racing(at):
        write = f"@{writer} st.shared.u32 [base+{at}], 7; @{writer} ret;"
        return f"{write} ld.shared.u32 %r1, [base+{at}]; {OUTPUT}"

    known = {}
    (first,) = races(racing(8), races=known)
    assert races(racing(16), races=known) == [first]
    unwritten = "ld.shared.u32 %r1, [base+64]; st.global.u32 [x], %r1;"
    same, other = races(racing(16) + unwritten, races=known)
    assert (same, other.headline) == (first, "a read of what nobody has written")


def test_replays_leave_the_output_as_the_launch_wrote_it():
    out = np.array([5], np.uint32)
    body = "@!%p2 ret; ld.shared.u8 %r1, [base]; ld.u32 %r2, [out]; add.u32 %r1, %r1, %r2;"
    assert races(body + OUTPUT, out=out)
    assert out[0] == 5 + 0xFF


@pytest.mark.parametrize("pace", Pace)
def test_a_buffer_is_tracked_from_before_its_first_write(pace):
    body = f"@!%p2 ret; @%p3 ld.u32 %r1, [x]; @%p3 {OUTPUT} @!%p3 st.u32 [x], 9;"
    (race,) = races(body, pace, blocks=2)
    assert race.where == "byte 0 of x"


@pytest.mark.parametrize(
    ("count", "second", "headline"),
    [
        (2, arrive(), "count toward the phase before"),
        (1, wait(parity=1), "take an older phase for its own"),
    ],
)
def test_a_phase_that_another_schedule_would_pair_otherwise_is_a_race(count, second, headline):
    """A relaxed flag holds warp 1 back, and orders nothing."""
    body = f"""
        @%p2 mbarrier.init.shared.b64 [base+512], {count}; bar.sync 0; {ONE_LANE_EACH}
        @%p1 bra SECOND; {arrive() * 2} st.relaxed.gpu.u32 [flag], 1; ret;
        SECOND: {spin("ld.relaxed.gpu.u32")} {second}
    """
    (race,) = races(body)
    assert headline in race.headline
