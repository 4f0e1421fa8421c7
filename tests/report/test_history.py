import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmarks.nights import night, points, store, timing
from typer.testing import CliRunner

from pytest_cutlass.cli import app
from pytest_cutlass.report.history.store import DeviceHistory

STEADY, SLOW, GONE = "kernel/64x64x64", "kernel/128x128x128", "old/64x64x64"


def history(*arguments):
    return CliRunner().invoke(app, ["history", *map(str, arguments)])


def row(result, case):
    (line,) = (line for line in result.stdout.splitlines() if line.startswith(case))
    return " ".join(line.split())


def empty_run(number):
    return {"machine_info": {}, "commit_info": {}, "benchmarks": [], "datetime": night(number)}


@pytest.fixture
def folder(tmp_path):
    steps = [timing()] * 10 + [timing(1.1, driver="590")] * 3
    series = {STEADY: [timing()] * 13, SLOW: steps, GONE: [timing()] * 4}
    return store(tmp_path, {case: points(timings) for case, timings in series.items()})


def test_it_names_the_run_at_which_a_step_began_and_what_changed_there(folder):
    result = history(folder.parent)
    (file,) = folder.glob("0011_*")
    assert result.exit_code == 1
    assert row(result, SLOW).endswith(
        "13 55.0 µs ▁▁▁▁▁▁▁▁▁▁███ +10.0% slower since 2026-01-11 03:10"
    )
    assert row(result, STEADY).endswith("+0.0% steady")
    assert row(result, GONE).endswith("vanished after 2026-01-04 03:10")
    assert result.stdout.splitlines()[-2:] == [
        f"1 slower since 2026-01-11 03:10, in {file.name}; changed: commit from 0000009 to 0000010;"
        " driver from 580 to 590",
        "slower: 1, steady: 2, vanished: 1",
    ]
    assert history(folder).stdout == result.stdout
    assert history(folder, "--case", STEADY.upper()).exit_code == 0


def test_accepting_changes_only_what_needs_it_and_no_file(folder):
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert "nothing to accept" in history(folder, "--accept", STEADY).stdout
    assert "nothing to accept" in history(folder, "--accept", "*", "--case", STEADY).stdout
    assert history(folder, "--accept", "*").exit_code == 0
    result = history(folder)
    assert result.exit_code == 0
    assert GONE not in result.stdout
    assert row(result, STEADY).endswith("steady")
    assert {file: file.read_bytes() for file in before} == before
    read = DeviceHistory.read(folder)
    assert read.trend(SLOW, 3, timing(1.1, driver="590")).state == "steady"
    assert read.trend(SLOW, 3, timing(1.3, driver="590")).state == "slower"
    assert read.trend(GONE, 3, timing(1.3)).state == "slower"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:100], "is not UTF-8 JSON"),
        (lambda text: "", "is not UTF-8 JSON"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "is not UTF-8 JSON"),
        (lambda text: text.replace('"ratio":1.0', '"ratio":0'), "ratio"),
        (lambda text: text.replace('history":1', 'history":2'), "is of version 2"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(folder, damage, cause):
    (file,) = folder.glob("0002_*")
    file.write_text(text := damage(file.read_text()))
    result = history(folder)
    assert str(file) in result.stderr
    assert cause in result.stderr
    assert "12 runs" in result.stdout
    assert row(result, SLOW).endswith("slower since 2026-01-11 03:10")
    DeviceHistory.read(folder).add(empty_run(20))
    assert file.read_text() == text


def test_copied_renamed_and_reformatted_files_change_nothing(folder):
    before = row(history(folder), SLOW)
    first, second, third, *_ = sorted(folder.iterdir())
    shutil.copy(first, folder / "copy.json")
    second.rename(folder / "9999.json")
    third.write_text(
        json.dumps(json.loads(third.read_text()), indent=2), "utf-8-sig", newline="\r\n"
    )
    (folder / "._0001.json").write_bytes(b"\0\5\26\7")
    result = history(folder)
    assert (row(result, SLOW), result.stderr) == (before, "")


def test_writers_at_the_same_moment_all_keep_their_runs(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: DeviceHistory(tmp_path).add(empty_run(n)), range(32)))
    assert sorted(DeviceHistory.read(tmp_path).runs) == [night(n) for n in range(32)]


def test_an_interrupted_write_leaves_no_trace(folder, monkeypatch):
    def interrupt(descriptor):
        assert DeviceHistory.read(folder).runs.keys() == {night(n) for n in range(13)}
        raise KeyboardInterrupt

    before = sorted(folder.iterdir())
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        DeviceHistory(folder).add(empty_run(20))
    assert sorted(folder.iterdir()) == before


def test_a_wrong_folder_or_glob_is_a_usage_error(folder):
    for result, words in (
        (history(folder / "absent"), "holds no run"),
        (history(folder, "--accept", "*typo*"), "matches *typo*"),
    ):
        assert result.exit_code == pytest.ExitCode.USAGE_ERROR
        assert words in result.stderr


def redate(folder, numbers, when):
    for number in numbers:
        (file,) = folder.glob(f"{number:04}_*")
        file.write_text(json.dumps(json.loads(file.read_text()) | {"datetime": when}))


@pytest.mark.parametrize(
    ("numbers", "when"),
    [
        ([5], "2027-01-05T03:10:00+00:00"),
        ([1], "2099-01-01T00:00:00+00:00"),
        ([5], "9999-12-31T23:59:59-05:00"),
        ([11, 12, 13], "1970-01-01T00:00:00+00:00"),
        ([13], "0001-01-01T00:00:00+05:00"),
    ],
)
def test_a_wrong_clock_does_not_change_the_order_of_the_runs(tmp_path, numbers, when):
    folder = store(tmp_path, {SLOW: points([timing()] * 10 + [timing(1.5)] * 3)})
    redate(folder, numbers, when)
    result = history(folder)
    assert result.exit_code == 1
    assert "13 75.0 µs ▁▁▁▁▁▁▁▁▁▁███ +50.0% slower since" in row(result, SLOW)
    assert DeviceHistory.read(folder).trend(SLOW, 1, timing(1.5)).state == "slower"
    history(folder, "--accept", SLOW)
    assert history(folder).exit_code == 0
    assert DeviceHistory.read(folder).trend(SLOW, 1, timing(2)).state == "slower"


def test_two_histories_merge_by_their_times(tmp_path):
    runs = points([timing()] * 10 + [timing(1.5)] * 3)
    folder = store(tmp_path / "one", {SLOW: runs[:10]})
    shutil.copytree(store(tmp_path / "two", {SLOW: runs[10:]}), folder, dirs_exist_ok=True)
    assert row(history(folder), SLOW).endswith("+50.0% slower since 2026-01-11 03:10")


@pytest.mark.parametrize(
    ("times", "damaged", "status"),
    [
        ([1, 13], [1], 125),
        ([1] * 9 + [13], [10], 125),
        ([13] * 3 + [1] * 3 + [13] * 3, [4, 5, 6], 125),
        ([1] * 9, [4], 0),
    ],
)
def test_an_unreadable_run_that_may_hide_a_slowdown_is_no_verdict(tmp_path, times, damaged, status):
    folder = store(tmp_path, {SLOW: points(map(timing, times))})
    for number in damaged:
        next(folder.glob(f"{number:04}_*")).write_text("{")
    result = history(folder)
    assert result.exit_code == status
    assert row(result, SLOW).endswith("cannot tell" if status else "steady")
    assert ("may hide a slowdown; restore it" in result.stderr) == bool(status)


@pytest.mark.parametrize(("misdated", "year"), [([], 2099), ([10, 11], 1970)])
def test_a_wrong_clock_hides_nothing_where_two_runs_share_a_number(tmp_path, misdated, year):
    folder = store(tmp_path, {SLOW: points([timing()] * 9 + [timing(1.5)] * 2)})
    (ninth,) = folder.glob("0009_*")
    twin = json.loads(ninth.read_text()) | {"datetime": f"{year}-01-01T00:00:00+00:00"}
    (folder / "0009_twin.json").write_text(json.dumps(twin))
    redate(folder, misdated, f"{year}-01-02T00:00:00+00:00")
    assert "▁▁██ +50.0% slower" in row(history(folder), SLOW)


def test_only_a_numbered_file_can_be_a_lost_run(tmp_path):
    folder = store(tmp_path, {STEADY: points([timing()])})
    for each in tmp_path, folder:
        (each / "meta.json").write_text('{"owner": "ci"}')
    assert history(tmp_path).exit_code == 0
    next(folder.glob("0001_*")).write_text("{")
    assert history(tmp_path).exit_code == 125
