"""Reports that no run produced, with the shapes and sizes of real ones."""

import random
import re
from datetime import UTC, datetime
from itertools import product

from msgspec.structs import replace

from pytest_cutlass.core.measurements import Clocks, State, Timing, Trend, WrongTiles
from pytest_cutlass.core.terms import Family, Stage, Target
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.report.schema import FORMAT_VERSION, Entry, Finding, Report, Setup

H100 = "NVIDIA H100 80GB HBM3"
SETUP = Setup(
    "4.2.0", "5be1c07a99d2", "0.1.0", "2.11.0", "standard", 0, "13.0.88", H100, "580.95.05", "13.0"
)
LAST_ROWS = WrongTiles(("0" * 33,) * 16 + ("9" * 32 + "4",), (8, 8), (128, 128), (136, 264))


def report(*tests, **fields):
    fields.setdefault("setups", (SETUP,))
    fields.setdefault("created", datetime(2026, 12, 25, 3, 10, tzinfo=UTC))
    return Report(FORMAT_VERSION, tests=tests, **fields)


def passed(id="k/8x8x8", stage=Stage.GPU, target=Target.SM90, families=(Family.DENSE,), **fields):
    if stage in (Stage.GPU, Stage.SPEED):
        fields = {"ran": True, "ran_on": H100, **fields}
    return Entry(id, stage, target, families, Outcome.PASSED, **fields)


def ending(entry, outcome, detail, check=Check.EXACT, **fields):
    """The same test, with another outcome."""
    ran = entry.ran and outcome in (Outcome.FAILED, Outcome.INCONCLUSIVE)
    fields |= dict(re.findall(r"\n(likely) +(.+)", detail))
    test = f"cases/test_{entry.stage}.py::test_conforms[{entry.id}]"
    return replace(
        entry,
        outcome=outcome,
        ran=ran,
        ran_on=entry.ran_on * ran,
        passed=(),
        findings=(Finding(check, outcome, detail, **fields),),
        rerun=f"pytest '{test}' --cutlass-seed 0" * (outcome is Outcome.FAILED),
    )


def failed(id, detail, check=Check.EXACT, **fields):
    return ending(passed(id), Outcome.FAILED, detail, check, **fields)


def timed(id, seconds=1e-4, peer_seconds=1e-4, trend=None, **fields):
    peer = {"device": H100, "peer": "cuBLAS", "peer_version": "13.1.0", "tflops": 600.0}
    fields = {**peer, "ratio": seconds / peer_seconds, "error": 0.002, **fields}
    timing = Timing(seconds=seconds, peer_seconds=peer_seconds, **fields)
    return passed(id, Stage.SPEED, timing=timing, trend=trend)


def trend(state="steady", change=0.0, runs=14, ago=4, rng=None):
    """A slower or a faster one changed `ago` runs before its end."""
    rng = rng or random.Random(0)
    step = runs - ago if state in ("slower", "faster") else None
    start = runs - 1 if step is None else step
    points = [rng.gauss(0, 0.004) + change * (run >= start) for run in range(runs - 1)]
    since = f"2026-12-{26 - ago} 03:10" * (step is not None)
    doubt = "a second measurement did not agree" if state == "cannot tell" else ""
    first, runs_since = "2026-12-12 03:10", ago * (step is not None)
    return Trend(
        State(state), change, 0.021, (*points, change), first, since, step, runs_since, doubt
    )


def slowed(entry, change=0.05, **shape):
    detail = f"{change:.1%} slower than its baseline, where 2.1% is allowed\nagain   it held twice"
    entry = replace(entry, trend=trend("slower", change, **shape))
    return ending(entry, Outcome.FAILED, detail, Check.HISTORY)


def missing_k_tile(wrong, last):
    return (
        f"{wrong:,} of 35,904 elements wrong\n"
        "first   d[128, 0] = 41.0, expected 57.0 (exact inputs, no tolerance)\n"
        "where   only in the last, partial row of tiles\n"
        f"likely  one K tile is missing: the error equals the sum over k = {last - 63}..{last}"
    )


def _kernels():
    kinds = {
        "gemm-{}-{}-tnt-{}-cluster2x1-cooperative": ("dense", "sm80 sm90 sm100 sm120"),
        "gemm-{}-{}-tnt-{}-cooperative-streamk": ("dense streamk", "sm80 sm90 sm100"),
        "sparse_gemm-{}-{}-tnt-{}-pingpong": ("sparse", "sm80 sm90 sm100 sm120"),
        "sparse_blockscaled_gemm-{}-{}-c_f16-tnt-{}-cluster2x1-2sm-streamk": (
            "sparse blockscaled streamk",
            "sm100 sm120",
        ),
        "emulated-blockscaled_gemm-{}-{}-tnt-{}-cooperative": ("blockscaled emulated", "sm90"),
        "conv2d-{}-{}-{}-warpspecialized": ("conv", "sm90"),
        "gemm-{}-{}-tnt-{}-torch": ("dense", "cpu"),
    }
    types = "f16-f16-f32", "bf16-bf16-bf16", "e4m3-e5m2-bf16", "tf32-tf32-f32", "s8-s8-s32"
    for name, (families, targets) in kinds.items():
        for target, each in product(targets.split(), types):
            place = {"target": Target(target), "families": tuple(map(Family, families.split()))}
            yield name.format(target, each, "128x128x64"), place


def _tests(id, place, cases, gpu, rng):
    target = place["target"]
    if target is not Target.CPU and Family.EMULATED not in place["families"]:
        measures = {
            "resources.registers": rng.choice([90, 128, 168, 254]),
            "resources.spill_bytes": rng.choice([0] * 9 + [328]),
            "resources.stack_bytes": 0,
            "resources.shared_bytes": rng.randrange(32, 227) * 1024,
        }
        yield passed(id, Stage.BUILD, measures=measures, **place)
        yield passed(id, Stage.HOST, **place)
    for index in range(cases):
        case = f"{id}/{8 * index}x{rng.randrange(1, 600)}x{8 * rng.randrange(1, 200)}-alpha2-beta1"
        share = {"bound.share": rng.betavariate(*(9, 1) if "bf16" in id else (1, 9))}
        entry = passed(case, passed=(Check.BOUND,), measures=share, **place)
        if target is Target.CPU:
            yield replace(entry, stage=Stage.CPU, ran_on="")
        elif not gpu or target in (Target.SM100, Target.SM120):
            reason = f"needs a GPU that runs {target} code: the {H100} is sm90"
            yield ending(entry, Outcome.SKIPPED, reason if gpu else "needs a GPU", Check.COMPLETES)
        elif index == 0:
            reason = "CUTLASS accepts an M or N of 0, then fails to launch"
            yield ending(entry, Outcome.KNOWN_FAULT, reason, Check.COMPLETES)
        elif index < 3 and "streamk" in id:
            reason = "Stream-K drops a partial K tile https://github.com/NVIDIA/cutlass/pull/1593"
            yield ending(entry, Outcome.KNOWN_FAULT, reason, tiles=LAST_ROWS)
        elif index == 3 and "e4m3" in id:
            yield ending(entry, Outcome.INCONCLUSIVE, "the bound is too wide to tell", Check.BOUND)
        elif index == 4 and "conv" in id:
            yield ending(entry, Outcome.REFUSED, "can_implement: misaligned", Check.ACCEPTS)
        else:
            yield entry


def _timings(count, runs, rng):
    kernels = [each for each in _kernels() if each[0].startswith(("gemm-sm90", "sparse_gemm-sm90"))]
    for index in range(count):
        id, place = kernels[index // 2 % len(kernels)]
        size = 1024 * (1 + index // 2)
        endings = ("", "-dataparallel") if "streamk" in id else ("", "-beta1")
        peer = 2 * size * 4096**2 / 650e12
        seconds = peer * rng.uniform(0.8, 1.4)
        throttling = ("power cap",) * (index % 9 == 0)
        entry = timed(
            f"{id}/{size}x4096x4096{endings[index % 2]}",
            seconds,
            peer,
            trend("steady", rng.gauss(0, 0.004), runs, rng=rng),
            tflops=650 * peer / seconds,
            clocks=Clocks(1410 if throttling else 1980, 1980, 2619, 61, throttling),
        )
        yield replace(entry, **place)


def healthy_night(cases=34, timings=40, runs=14, gpu=True):
    """80 kernels, and by default about 2,900 tests."""
    rng = random.Random(0)
    tests = [each for id, place in _kernels() for each in _tests(id, place, cases, gpu, rng)]
    setup = SETUP if gpu else replace(SETUP, gpu="", driver="", cuda="")
    return report(*tests, *_timings(timings * gpu, runs, rng), setups=(setup,))


def bad_night():
    rng, tests = random.Random(1), []
    states = iter([("cannot tell", 0.024), ("faster", -0.08), ("no baseline", 0.0)])
    for index, each in enumerate(healthy_night().tests):
        runs = each.ran and each.outcome is Outcome.PASSED
        if each.timing and index % 20 == 0:
            each = slowed(each, rng.uniform(0.03, 0.12), ago=rng.randrange(1, 6), rng=rng)
        elif each.timing and (state := next(states, None)):
            each = replace(each, trend=trend(*state, rng=rng))
        elif runs and "sm90" in each.id and "streamk" in each.id and index % 6 == 0:
            detail = missing_k_tile(rng.randrange(2112), 64 * rng.randrange(2, 20) - 1)
            each = ending(each, Outcome.FAILED, detail, tiles=LAST_ROWS)
        elif runs and each.id.startswith("conv2d-sm90-f16") and index % 12 == 0:
            detail = "411 of 589,824 elements wrong\nlikely  a race: the same data was right later"
            each = ending(each, Outcome.FAILED, detail, tiles=speckles(rng, 0.04))
        elif each.stage is Stage.BUILD and each.id.startswith("sparse_gemm-sm120-s8"):
            detail = "nvcc failed\nsm120_mma.hpp(212): error: static assertion failed"
            each = ending(each, Outcome.FAILED, detail, Check.COMPILES)
        tests.append(each)
    return report(
        *tests,
        vanished=("gemm-sm90-f64-f64-f64-ttt-64x64x16-multistage/4096x4096x4096",),
        notes=("The driver changed from 575.57.08 to 580.95.05 on 2026-12-22.",),
    )


def speckles(rng, density):
    def digit():
        return str(rng.randrange(1, 10) * (rng.random() < density))

    rows = tuple("".join(digit() for _ in range(48)) for _ in range(48))
    return WrongTiles(rows, (16, 16), (128, 128), (768, 768))


def disaster(cases, causes, timings=0):
    """Every case fails, with the busiest of pictures, and every timed one slows down."""
    rng = random.Random(2)
    tiles = speckles(rng, 0.9)
    failures = (
        failed(
            f"gemm-sm90-f16-f16-f32-tnt-128x128x64-cooperative-v{index % 997}/{index}x264x1032",
            f"{missing_k_tile(index, 1023)} in cause_{index % causes}",
            tiles=tiles,
        )
        for index in range(cases)
    )
    slow = (slowed(each, runs=120, rng=rng) for each in _timings(timings, 2, rng))
    return report(*failures, *slow)
