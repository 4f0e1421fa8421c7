from collections import Counter

import numpy as np
import pytest
from benchmarks.nights import THROTTLED, USUAL, as_a_run_would, noisy, points, slowed, timing
from msgspec.structs import replace

from pytest_cutlass.core.measurements import Clocks, State
from pytest_cutlass.report.history.steps import judge, to_keep

CASES = 500
at_any_clocks = pytest.mark.parametrize(
    "clocks", [USUAL, THROTTLED, None], ids=["usual", "throttled", "unknown"]
)


def runs(count, own=1.0, peer=1.0, noise=0.002, **setup):
    factors = np.random.default_rng(count).lognormal(0, noise, (count, 2))
    return [timing(own * a, peer * b, **setup) for a, b in factors]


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


def test_a_step_is_not_taken_for_the_noise_of_a_short_history():
    """Ten runs of one kernel on an H100, in µs, and then four that take 5% more."""
    own = [28.64, 29.22, 28.90, 29.34, 28.62, 29.22, 28.62, 28.83, 28.67, 28.64]
    peer = [17.25, 16.74, 17.18, 16.90, 17.50, 16.74, 17.38, 17.55, 17.41, 17.34]
    history = [*map(timing, own, peer), *[timing(28.7 * 1.05, 17.3)] * 4]
    fails = [trend(*history[:end]).state is State.SLOWER for end in range(2, 15)]
    assert fails == [False] * 9 + [True] * 4


def test_a_repair_or_an_acceptance_ends_the_failure():
    history = *runs(12), *runs(20, 1.05)
    assert trend(*history, timing()).state is State.STEADY
    assert trend(*history, timing(1.05), accepted=31).state is State.STEADY
    assert trend(*history, timing(1.1), accepted=31).runs_since == 1


@pytest.mark.parametrize("step", [1.02, 1.035, 1.055, 1.06])
def test_against_one_run_a_step_fails_for_good_or_not_at_all(step):
    history = *[timing()] * 20, timing(1.1), *[timing(1.1 * step)] * 12
    fails = [trend(*history[:end], accepted=20).state is State.SLOWER for end in range(22, 34)]
    assert set(fails) == {step > 1.036}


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
    setup = {"clocks": THROTTLED}
    assert trend(*runs(30, **setup), timing(1, 0.9, **setup)).state is State.STEADY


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
    def kept(*times, before=()):
        return to_keep([trend(*runs(12), *before, timing(each)) for each in times])

    assert kept(0.9) == kept(1.003) == 0
    assert kept(1.05) is kept(1.05, 1.05) is None
    assert kept(1.05, 1) == 1
    assert [kept(1.05, 1.07, 1), kept(1.09, 1.07, 1.05), kept(1.05, 1.07, 1.06)] == [0, 1, 2]
    assert kept(1.05, before=runs(5, 1.05)) == 0


def test_a_small_change_fails_only_once_three_runs_have_shown_it():
    states = [trend(*runs(12), *[timing(1.024)] * nights).state for nights in (1, 2, 3, 30)]
    assert states == [State.CANNOT_TELL] * 2 + [State.SLOWER] * 2
    assert trend(*runs(12), *map(timing, [1.012, 1.02, 1.02])).state is State.CANNOT_TELL


def test_another_card_explains_a_small_change_and_no_large_one():
    before = runs(12, card="one")
    found = trend(*before, *runs(30, 1.024, card="two"))
    assert (found.state, "another card" in found.doubt) == (State.CANNOT_TELL, True)
    assert trend(*before, timing(1.05, card="two")).state is State.SLOWER
    assert trend(*before, *runs(5, card="two"), *runs(5, 1.024, card="two")).state is State.SLOWER


def waiting(*timings):
    return [replace(each, waits_for_host=True, clocks=None) for each in timings]


@pytest.mark.parametrize("own", [(1116, 1244), (655, 760), (414, 526)], ids=str)
@pytest.mark.parametrize("nights", [1, 12])
def test_a_slower_host_is_no_regression(own, nights):
    """The same prefetches on two machines with an H100, in µs."""
    before = runs(nights, own[0], 2045, card="one")
    found = trend(*waiting(*before, *runs(nights, own[1], 2130, card="two")))
    assert (found.state, "the host's time" in found.doubt) == (State.CANNOT_TELL, True)


def test_another_host_excuses_no_other_slowdown():
    before, moved = waiting(*runs(12, card="one")), waiting(*runs(5, 1.3, card="two"))
    assert trend(*before, *waiting(timing(1.1, card="one"))).state is State.SLOWER
    assert trend(*before, *waiting(timing(2.2, card="two"))).state is State.SLOWER
    found = trend(*before, *moved, *waiting(timing(1.3 * 1.1, card="two")))
    assert (found.state, found.runs_since) == (State.SLOWER, 1)
    # It has begun to wait, or has ceased to and is slower all the same.
    assert trend(*runs(12, card="one", clocks=None), *moved).state is State.SLOWER
    assert trend(*before, timing(1.3, card="two", clocks=None)).state is State.SLOWER


def test_a_made_up_season_raises_no_alarm_and_finds_a_step_on_its_night():
    """benchmarks/history.py does the same for a year."""
    unchanged, planted = Counter(), Counter()
    for measurements in noisy(cases=100, nights=100):
        series = []
        for night, tries in enumerate(measurements):
            if night % 10 == 9 and tries[0].timing.clocks == USUAL:
                _, found = as_a_run_would(series, [slowed(each, 1.05) for each in tries], CASES)
                planted[found.state, found.runs_since] += 1
            point, found = as_a_run_would(series, tries, CASES)
            series.append(point)
            unchanged[found.state] += 1
    assert unchanged[State.SLOWER] == 0
    assert unchanged[State.CANNOT_TELL] < 0.02 * unchanged.total()  # half are the slow nights
    assert planted[State.SLOWER, 1] > 0.95 * planted.total()
