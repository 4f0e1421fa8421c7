"""What the web page and the job summary say about a run."""

import re
from datetime import datetime, timedelta, timezone

import pytest
from msgspec.structs import replace
from report import made_up
from report.made_up import H100, ending, failed, passed, report, slowed, timed, trend
from report.markup import both, page, section, summary

from pytest_cutlass.core.measurements import Clocks, State, Trend, WrongTiles
from pytest_cutlass.core.terms import Family, Stage, Target
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.report.schema import Finding

TIMES = "\N{MULTIPLICATION SIGN}"
SKIPPED = ending(passed("b/1", target=Target.SM100), Outcome.SKIPPED, "needs a B200")
KNOWN = ending(passed("k/2"), Outcome.KNOWN_FAULT, "an M of 0 https://example.org/1")


@both
@pytest.mark.parametrize(
    ("night", "verdict"),
    [
        (report(passed()), "All passed"),
        (report(passed(), SKIPPED, KNOWN), "No failures: 1 test passed"),
        (report(passed(), failed("k/1", "wrong")), "1 test failed"),
        (report(replace(passed(), outcome=Outcome.FAILED)), "1 test failed"),
        (report(slowed(timed("k/1")), slowed(timed("k/2"))), "2 cases slowed down"),
        (report(passed(), errors=("interrupted",)), "The run could not finish"),
        (report(passed("k", Stage.BUILD), SKIPPED), "Nothing ran on a GPU"),
        (report(passed("k/1", Stage.CPU, Target.CPU, ran=True)), "Nothing ran on a GPU"),
        (
            report(ending(passed(), Outcome.INCONCLUSIVE, "wide")),
            "Nothing passed, and nothing failed",
        ),
        (report(setups=()), "No tests ran"),
        (
            report(failed("k/1", "wrong"), slowed(timed("k/2")), errors=("interrupted",)),
            "1 test failed, 1 case slowed down and the run could not finish",
        ),
    ],
)
def test_the_first_heading_is_the_verdict(render, night, verdict):
    first = next(each for each in render(night).walk() if each.tag in ("h1", "h2"))
    assert re.sub(r"^\W+", "", first.text) == verdict


@both
def test_the_set_up_is_given_with_its_date_in_utc(render):
    created = datetime(2027, 1, 1, 1, 30, tzinfo=timezone(timedelta(hours=2)))
    text = render(report(passed(), created=created)).text
    facts = f"GPU {H100}", "Driver 580.95.05", "CUDA 13.0", "nvcc 13.0.88", "CUTLASS 4.2.0"
    for fact in (*facts, "Level standard", "Seed 0", "2026-12-31 23:30 UTC"):
        assert fact in text


def test_sections_without_data_vanish():
    sections = page(report(passed())).all("section")
    assert [each.attributes["id"] for each in sections] == ["evidence", "kernels"]
    assert [each.text for each in summary(report(passed())).all("h3")] == ["Evidence"]


def test_failures_slowdowns_and_speed_come_before_the_evidence():
    night = made_up.bad_night()
    ids = " ".join(each.attributes["id"] for each in page(night).all("section"))
    assert ids == "failures slower speed streamk history known evidence bound kernels"
    titles = [each.text for each in summary(night).all("h3")]
    assert titles[:4] == ["Failures by cause", "Slower", "Speed beside the peer", "Evidence"]


def test_the_evidence_says_what_ran_where_and_counts_each_outcome_apart():
    emulated = Family.BLOCKSCALED, Family.EMULATED
    night = report(
        passed("e/1", families=emulated),
        passed("b", Stage.BUILD, Target.SM100),
        SKIPPED,
        passed("k/1"),
        KNOWN,
        ending(passed("k/3"), Outcome.REFUSED, "misaligned"),
        ending(passed("k/4"), Outcome.INCONCLUSIVE, "too wide"),
    )
    counts = "1 passed", "1 known fault", "1 inconclusive", "1 refused"
    assert section(night, "evidence").rows == [
        ["Family", "Target", "Hardware", "build", "gpu"],
        ["dense", "sm90", f"Ran on {H100}", "", " ".join(counts)],
        ["dense", "sm100", "Not run on a GPU", "1 passed", "1 skipped"],
        ["blockscaled+emulated", "sm90", f"Stand-in on {H100}", "", "1 passed"],
    ]
    assert summary(night).rows[1:] == [
        ["dense", "sm90", f"Ran on {H100}", "-", ", ".join(counts)],
        ["dense", "sm100", "Not run on a GPU", "1 passed", "1 skipped"],
        ["blockscaled+emulated", "sm90", f"Stand-in on {H100}", "-", "1 passed"],
    ]


@both
def test_a_stand_in_is_not_evidence_for_any_target(render):
    text = render(report(passed(families=(Family.EMULATED,)), SKIPPED)).text
    assert "Only stand-ins ran for sm90. Code for sm100 did not run on a GPU." in text
    assert "no evidence for Blackwell" in text


def test_standalone_tests_do_not_count_as_a_kernel():
    standalone = passed("prefetch/pages", target=Target.CUDA, families=(Family.PREFETCH,))
    skipped = [ending(each, Outcome.SKIPPED, "needs a GPU") for each in (standalone, passed())]
    assert "1 case of prefetch" in section(report(skipped[0]), "evidence").text
    assert "2 cases of 1 kernel and prefetch" in section(report(*skipped), "evidence").text
    kernels = section(report(*skipped), "kernels").text
    assert "1 kernel," in kernels
    assert "prefetch" not in kernels


def test_skips_are_grouped_by_reason_and_expected_refusals_are_left_out():
    expected = Finding(Check.ACCEPTS, Outcome.REFUSED, "as expected", "k/0")
    night = report(
        passed("k", Stage.HOST, findings=(expected,)), SKIPPED, replace(SKIPPED, id="c/1")
    )
    reason = section(night, "evidence").one("summary")
    assert reason.text == "needs a B200 skipped, 2 cases of 2 kernels"


def test_failures_that_differ_only_in_numbers_share_a_cause():
    night = report(
        failed("a/0", made_up.missing_k_tile(9, 63), Check.BOUND),
        failed("a/1", made_up.missing_k_tile(10, 127)),
        failed("a/2", made_up.missing_k_tile(20, 255)),
        failed("b/3", made_up.missing_k_tile(3000, 1023)),
    )
    common, rare = section(night, "failures").all("article")
    words = "one K tile is missing: the error equals the sum over k = 64..127"
    assert common.one("h3").text == f"e.g. {words}"
    assert "exact in 3 cases of 2 kernels" in common.text
    assert "bound in 1 case of 1 kernel" in rare.text
    assert [each.text for each in common.all("code")] == ["a/1", "b/3"]
    assert [[li.text for li in each.all("li")] for each in common.all("ul")] == [
        ["a/2"],
        ["a", "b"],
    ]
    rerun = "pytest 'cases/test_gpu.py::test_conforms[a/1]' --cutlass-seed 0"
    assert [each.raw() for each in common.all("pre")[:2]] == [
        made_up.missing_k_tile(10, 127),
        rerun,
    ]
    assert f"exact, 3 cases of 2 kernels, such as: {words}" in summary(night).text
    assert rerun in summary(night).all("pre")[0].text


def test_a_broken_bound_is_no_cause_of_its_own_once_exact_data_has_failed():
    checks = Check.EXACT, Check.BOUND, Check.GUARDS
    findings = tuple(Finding(check, Outcome.FAILED, f"about {check}") for check in checks)
    found = section(report(replace(failed("k/1", ""), findings=findings)), "failures")
    assert [each.text for each in found.all("h3")] == ["about exact", "about guards"]


@both
def test_a_host_failure_names_its_case(render):
    host = ending(passed("k", Stage.HOST), Outcome.FAILED, "refused", Check.ACCEPTS, case="k/7x7")
    assert "k/7x7" in render(report(host)).text


def test_known_faults_are_folded_after_the_failures_with_their_picture():
    pictured = ending(passed("k/3"), Outcome.KNOWN_FAULT, "a lost tile", tiles=made_up.LAST_ROWS)
    root = page(report(KNOWN, pictured, failed("k/1", "wrong")))
    assert [each.attributes["id"] for each in root.all("section")][:2] == ["failures", "known"]
    plain, with_picture = root.one("section", "known").all("details")
    assert "an M of 0 https://example.org/1" in plain.one("summary").text
    assert "open" not in plain.attributes
    assert with_picture.all("svg")


def picture(tiles):
    return section(report(failed("k/1", "wrong", tiles=tiles)), "failures").one("svg")


@pytest.mark.parametrize("rows", [("0990", "0000", "1109"), ("90" * 24, "09" * 24) * 24])
def test_the_picture_shades_just_the_wrong_cells(rows):
    opacities = [[0.0] * len(row) for row in rows]
    for path in picture(WrongTiles(rows, (1, 1), (1, 1), (48, 48))).all("path", "wrong"):
        for x, y, length in re.findall(r"M(\d+) (\d+)\.5h(\d+)", path.attributes["d"]):
            for column in range(int(x), int(x) + int(length)):
                opacities[int(y)][column] = float(path.attributes["opacity"])
    digits = ("".join({0: "0", 1: "9"}.get(each, "1") for each in row) for row in opacities)
    assert tuple(digits) == rows


@pytest.mark.parametrize(
    ("cell", "borders"),
    [((32, 32), ["M0 2h5M4 0v3"]), ((64, 32), ["M4 0v3"]), ((24, 48), []), ((128, 256), [])],
)
def test_tile_borders_are_drawn_only_where_cells_divide_a_tile(cell, borders):
    svg = picture(WrongTiles(("00009",) * 3, cell, (64, 128), (3 * cell[0], 5 * cell[1])))
    assert [each.attributes["d"] for each in svg.all("path", "borders")] == borders


def test_a_slowdown_has_its_own_section_and_says_since_when():
    night = report(slowed(timed("k/1"), 0.03, ago=1), slowed(timed("k/2"), 0.08, ago=4))
    assert [each.text for each in section(night, "slower").all("h3")] == [
        "8.0% more time since 2026-12-22 03:10 UTC (4 runs)",
        "3.0% more time since 2026-12-25 03:10 UTC (1 run)",
    ]
    assert not page(night).all("section", "failures")
    assert summary(night).rows[1] == ["k/2", "+8.0% (limit +2.1%)", "2026-12-22 03:10 UTC (4 runs)"]


def test_a_plot_places_the_points_the_limit_and_the_step():
    past = Trend(State.SLOWER, 0.08, 0.02, (0.0, 0.0, 0.04, 0.08), "2026-12-22", "2026-12-24", 2)
    svg = section(report(timed("k/1", trend=past)), "history").one("svg")
    points = [each.split(",") for each in svg.one("polyline").attributes["points"].split()]
    xs, ys = ([float(each) for each in axis] for axis in zip(*points, strict=True))

    def start(name):
        return [float(n) for n in re.findall(r"-?[\d.]+", svg.one("path", name).attributes["d"])]

    assert ys[3] < ys[2] < ys[1] == start("baseline")[1]
    assert start("limit")[1] == pytest.approx((ys[1] + ys[2]) / 2, abs=0.1)
    assert xs[1] < start("step")[0] < xs[2]


def ticks(svg, name):
    """Return the position of each tick label on the "x" or the "y" axis."""
    labels = svg.one("g", f"{name}-axis").all("text")
    return {each.text: float(each.attributes[name]) for each in labels}


def titles(svg):
    return [each.text for each in svg.all("text", "title")]


def test_every_plot_has_two_titled_axes_with_ticks():
    plots = [each for each in page(made_up.bad_night()).all("svg") if "role" in each.attributes]
    assert {each.attributes.get("class") for each in plots} == {"trend", "histogram", "output"}
    for svg in plots:
        assert len(titles(svg)) == 2
        assert all(2 <= len(ticks(svg, name)) <= 8 for name in "xy")


@pytest.mark.parametrize(("change", "label"), [(0.04, "+4%"), (-0.2, "-20%"), (10.0, "+1,000%")])
def test_a_point_of_a_history_lies_at_the_ticks_of_its_run_and_its_change(change, label):
    past = Trend(State.STEADY, change, 0.02, (0.0, 0.0, change), "2026-12-22 03:10")
    svg = section(report(timed("k/1", trend=past)), "history").one("svg")
    runs, changes = ticks(svg, "x"), ticks(svg, "y")
    assert titles(svg) == ["run (first: 2026-12-22 03:10 UTC)", "time vs baseline"]
    assert list(runs) == ["1", "2", "3"]
    first, _, last = svg.one("polyline").attributes["points"].split()
    assert (first, last) == (f"{runs['1']},{changes['0%']}", f"{runs['3']},{changes[label]}")


def test_a_bar_of_the_histogram_lies_between_the_ticks_of_its_bin_and_reaches_its_count():
    fields = {"passed": (Check.BOUND,), "measures": {"bound.share": 0.25}}
    svg = section(report(*(passed(f"k/{n}", **fields) for n in range(40))), "bound").one("svg")
    shares, tests = ticks(svg, "x"), ticks(svg, "y")
    bar = {name: float(value) for name, value in svg.one("rect").attributes.items()}
    assert titles(svg) == ["share of the error bound", "tests"]
    assert (
        shares["20%"] <= bar["x"] < bar["x"] + bar["width"] <= (shares["20%"] + shares["40%"]) / 2
    )
    assert (bar["y"], bar["y"] + bar["height"]) == (tests["40"], tests["0"])


def test_the_axes_of_the_picture_count_the_elements_of_the_output():
    svg = picture(made_up.LAST_ROWS)  # 136x264, in cells of 8x8
    columns, rows = ticks(svg, "x"), ticks(svg, "y")
    across, down = map(float, re.findall(r"[\d.]+", svg.one("g", "cells").attributes["transform"]))
    assert titles(svg) == ["column", "row"]
    assert (columns["0"], columns["256"]) == (0, 32 * across)
    assert (rows["0"], rows["128"]) == (0, 16 * down)


@pytest.mark.parametrize("id", ["speed", "streamk"])
def test_the_speed_bars_end_at_the_ticks_of_the_scale_above_them(id):
    found = section(report(timed("k/1", 1e-4, 3e-4), timed("k/1-dataparallel", 3e-4, 3e-4)), id)
    scale = ticks(found.one("thead"), "x")
    assert list(scale) == [f"{each}{TIMES}" for each in (0.1, 0.3, 1, 3, 10)]
    start, end = scale[f"1{TIMES}"], scale[f"3{TIMES}"]
    assert found.all("path", "bar")[-1].attributes["d"] == f"M{start:g} 0H{end:g}"


@both
def test_times_that_were_not_judged_are_owned_up_to(render):
    night = report(
        timed("k/1", trend=trend("no baseline", runs=1)),
        timed("k/2", trend=trend("cannot tell", 0.02)),
        vanished=("gone/1", "gone/2"),
        notes=("the driver changed",),
    )
    text = render(night).text
    assert "No baseline yet for 1 case. Cannot tell whether 1 case slowed down." in text
    assert "gone/1 gone/2" in text
    assert "the driver changed" in text


def test_the_history_leads_with_what_is_pressing_and_gives_the_doubt():
    states = ("steady", 0.001), ("faster", -0.08), ("cannot tell", 0.02), ("no baseline", 0)
    night = report(*(timed(f"k/{n}", trend=trend(*each)) for n, each in enumerate(states)))
    found = section(night, "history")
    assert [each.text for each in found.all("figcaption")] == [
        "cannot tell, +2.0% a second measurement did not agree k/2",
        "faster, -8.0% since 2026-12-22 03:10 UTC (4 runs) k/1",
        "steady, +0.1% k/0",
    ]
    assert found.one("details").text.startswith("No baseline yet for 1 case")
    assert found.one("li").text == "k/3"


def test_speed_is_given_beside_the_peer():
    night = report(
        timed("fast/1", 2.5e-5, 5e-5, tflops=1234.4),
        timed("copy/1", 4e-3, 1e-3, tflops=0.0, gigabytes_a_second=87.65432),
        ending(passed("broken/1", Stage.SPEED), Outcome.FAILED, "wrong"),
    )
    assert section(night, "speed").rows[1:] == [
        ["copy/1", "4.00 ms", "87.7 GB/s", "1.00 ms cuBLAS", f"0.25{TIMES}"],
        ["fast/1", "25.0 µs", "1,234 TFLOP/s", "50.0 µs cuBLAS", f"2.00{TIMES}"],
    ]
    last = ["fast/1", "25.0 µs", "1,234 TFLOP/s", "cuBLAS 50.0 µs", f"2.00{TIMES}"]
    assert summary(night).rows[2] == last
    assert "Peers: 13.1.0" in section(night, "speed").text


@pytest.mark.parametrize(
    ("fields", "remark"),
    [
        ({"clocks": Clocks(1965, 1980, 2619, 50)}, ""),
        ({"clocks": Clocks(1410, 1980, 2619, 50)}, " SM clock 1,410 to 1,980 MHz"),
        (
            {"clocks": Clocks(1410, 1410, 2619, 83, ("heat",))},
            " throttled (heat) at 83 °C; SM clock 1,410 MHz",
        ),
        ({"waits_for_host": True}, " includes waits for the host"),
    ],
)
def test_clocks_and_waits_are_mentioned_only_when_notable(fields, remark):
    assert section(report(timed("k/1", **fields)), "speed").rows[1][0] == "k/1" + remark


def test_stream_k_is_paired_with_its_twin_and_a_drifting_clock_cancels():
    night = report(
        timed("k/1", 1e-4, 1e-4),
        timed("k/1-dataparallel", 1.65e-4, 1.1e-4),  # everything took a tenth longer by then
        timed("k/2", 1e-4, 1e-4),
        timed("k/2-dataparallel", 0.8e-4, 5e-4, peer="torch"),
        timed("k/3"),
        timed("k/4-dataparallel"),
    )
    assert section(night, "streamk").rows[1:] == [
        ["k/1", "100 µs", "165 µs", f"1.50{TIMES}"],
        ["k/2", "100 µs", "80.0 µs", f"0.80{TIMES}"],
    ]


def test_shares_of_the_bound_count_only_cases_that_passed_it():
    shares = {"a/1": 0.0, "a/2": 0.05, "a/3": 0.55, "b/1": 1.0, "c/1": 0.7}
    *held, wide = (
        passed(id, passed=(Check.BOUND,), measures={"bound.share": share})
        for id, share in shares.items()
    )
    found = section(report(*held, ending(wide, Outcome.INCONCLUSIVE, "wide")), "bound")
    assert found.one("svg").attributes["aria-label"].endswith("2, 0, 0, 0, 0, 1, 0, 0, 0, 1")
    assert found.rows[1:] == [["b/1", "100.0%"], ["a/3", "55.0%"]]


def test_each_kernel_has_its_outcomes_and_resources_and_failing_ones_lead():
    sizes = {"registers": 168, "spill_bytes": 24, "stack_bytes": 8, "shared_bytes": 232448}
    built = passed("a", Stage.BUILD, measures={f"resources.{k}": v for k, v in sizes.items()})
    assert section(report(built, passed("z/1"), failed("z/2", "wrong")), "kernels").rows == [
        ["Kernel", "Tests", "Registers", "Spills", "Stack", "Shared"],
        ["z", "1 failed 1 passed", "", "", "", ""],
        ["a Not run on a GPU", "1 passed", "168", "24", "8", "232,448"],
    ]
