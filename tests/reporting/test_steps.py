from collections import Counter

import numpy as np
import pytest
from nights import THROTTLED, USUAL, as_a_run_would, noisy, points, slowed, timing

from pytest_cutlass.measurements import Clocks, State
from pytest_cutlass.reporting.steps import is_suspect, judge

CASES = 500
at_any_clocks = pytest.mark.parametrize(
    "clocks", [USUAL, THROTTLED, None], ids=["usual", "throttled", "unknown"]
)


def runs(count, own=1.0, peer=1.0, noise=0.002, **setting):
    factors = np.random.default_rng(count).lognormal(0, noise, (count, 2))
    return [timing(own * a, peer * b, **setting) for a, b in factors]


def trend(*timings, accepted=0):
    return judge(points(timings), CASES, accepted)


def test_a_first_run_has_no_baseline_and_a_second_has_one():
    assert trend(timing()).state is State.NO_BASELINE
    assert trend(timing(), timing(1.002)).state is State.STEADY
    assert trend(timing(), timing(1.2)).state is State.SLOWER


@at_any_clocks
@pytest.mark.parametrize("nights", [1, 2, 10, 300])
def test_a_step_fails_on_its_night_and_on_every_later_one(clocks, nights):
    found = trend(*runs(12, clocks=clocks), *runs(nights, 1.05, clocks=clocks))
    assert (found.state, found.runs_since) == (State.SLOWER, nights)
    assert found.since == "2026-01-13 03:10"
    assert found.change == pytest.approx(0.05, abs=0.01)


def test_a_repair_or_an_acceptance_ends_the_failure():
    history = *runs(12), *runs(20, 1.05)
    assert trend(*history, timing()).state is State.STEADY
    assert trend(*history, timing(1.05), accepted=31).state is State.STEADY
    assert trend(*history, timing(1.1), accepted=31).runs_since == 1


@pytest.mark.parametrize("step", [1.02, 1.025, 1.03, 1.05])
def test_against_one_run_a_step_fails_for_good_or_not_at_all(step):
    history = *[timing()] * 20, timing(1.1), *[timing(1.1 * step)] * 12
    fails = [trend(*history[:end], accepted=20).state is State.SLOWER for end in range(22, 34)]
    assert set(fails) == {step > 1.026}


def test_a_peer_that_slows_down_too_casts_doubt_and_ends_no_failure():
    found = trend(*runs(12), timing(1.3, 1.3))
    assert (found.state, found.change) == (State.CANNOT_TELL, pytest.approx(0.3, abs=0.01))
    assert trend(*runs(12), *runs(3, 1.05), *runs(30, 1.05, 1.05)).state is State.SLOWER


def test_a_new_driver_at_other_clocks_neither_fakes_nor_ends_a_regression():
    hot = *runs(20), *runs(4, 1.12, 1.12, driver="590", clocks=THROTTLED)
    assert trend(*hot).state is State.CANNOT_TELL
    assert trend(*hot, timing(driver="590")).state is State.STEADY
    failing = *runs(20, 1.1, 1.1, clocks=THROTTLED), *runs(3, 1.19, 1.1, clocks=THROTTLED)
    assert trend(*failing, *runs(10, 1.08, driver="590")).state is State.SLOWER


def test_half_a_repair_still_fails_and_keeps_its_date():
    found = trend(*runs(12), *runs(5, 1.2), *runs(4, 1.1))
    assert (found.state, found.runs_since) == (State.SLOWER, 9)


def test_a_gain_that_has_lasted_must_be_kept():
    assert trend(*runs(12), *runs(4, 0.9)).state is State.FASTER
    assert trend(*runs(12), *runs(4, 0.9), timing()).state is State.SLOWER
    assert trend(*runs(12), timing(0.9), timing()).state is State.STEADY


def test_steps_too_small_to_fail_add_up():
    creeping = [each for week in range(10) for each in runs(7, 1.005**week)]
    assert trend(*creeping).state is State.SLOWER


def test_a_hot_card_is_no_regression_and_hides_none():
    assert trend(*runs(12), timing(1.15, 1.15, clocks=THROTTLED)).state is State.STEADY
    assert trend(*runs(12), timing(1.15 * 1.06, 1.15, clocks=THROTTLED)).state is State.SLOWER


def test_lower_clocks_without_throttling_are_no_regression():
    capped = Clocks(1755, 1755, 2619, 40)
    for nights in 1, 30:
        assert trend(*runs(12), *runs(nights, 1.12, 1.12, clocks=capped)).state is State.STEADY


@at_any_clocks
@pytest.mark.parametrize("new", [{"peer_version": "14.0"}, {"driver": "590"}], ids=str)
@pytest.mark.parametrize("nights", [1, 8])
def test_a_new_peer_or_driver_neither_fakes_nor_hides_a_regression(clocks, new, nights):
    before = runs(30, clocks=clocks)
    faster_peer = runs(nights, 1, 0.9, clocks=clocks, **new)
    both_slower = runs(nights, 1.1, 1.1, clocks=clocks, **new)
    assert trend(*before, *faster_peer).state is State.STEADY
    assert trend(*before, *both_slower).state is State.SLOWER


def test_a_peer_that_gains_under_the_same_version_is_no_regression():
    setting = {"clocks": THROTTLED}
    assert trend(*runs(30, **setting), timing(1, 0.9, **setting)).state is State.STEADY


def test_a_new_peer_on_a_drifting_card_cannot_be_told_from_a_regression():
    drift = np.random.default_rng(0).uniform(1, 1.15, 30)
    before = [timing(each, each, clocks=THROTTLED) for each in drift]
    found = trend(*before, timing(1.15, 1.15, "14.0", clocks=THROTTLED))
    assert found.state is State.CANNOT_TELL
    assert "the peer or the driver has changed" in found.doubt


def test_noise_that_could_hide_a_step_is_no_pass():
    found = trend(*runs(30, noise=0.04), timing())
    assert found.state is State.CANNOT_TELL
    assert found.doubt == "the noise could hide a slowdown of 5%"
    assert trend(*runs(30), timing(1.06, error=0.05)).state is State.CANNOT_TELL


def test_more_comparisons_need_a_larger_change():
    series = points(runs(30, noise=0.01))
    assert judge(series, 200).limit < judge(series, 20_000).limit


def test_only_a_case_that_looks_slower_is_measured_again():
    assert is_suspect(trend(*runs(12), timing(1.05)))
    assert not is_suspect(trend(*runs(12), timing(0.9)))
    assert not is_suspect(trend(*runs(12), timing(1.003)))


def test_a_made_up_season_raises_no_alarm_and_finds_a_step_on_its_night():
    """benchmark_history.py does the same for a year."""
    unchanged, planted = Counter(), Counter()
    for measurements in noisy(cases=100, nights=100):
        series = []
        for night, pair in enumerate(measurements):
            if night % 10 == 9 and pair[0].timing.clocks == USUAL:
                _, found = as_a_run_would(series, [slowed(each, 1.05) for each in pair], CASES)
                planted[found.state, found.runs_since] += 1
            point, found = as_a_run_would(series, pair, CASES)
            series.append(point)
            unchanged[found.state] += 1
    assert unchanged[State.SLOWER] == 0
    assert unchanged[State.CANNOT_TELL] < 0.01 * unchanged.total()
    assert planted[State.SLOWER, 1] > 0.99 * planted.total()
