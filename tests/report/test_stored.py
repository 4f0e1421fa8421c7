"""`stored/` has samples of each format version. They are never edited, and must always open."""

import json
from pathlib import Path

import msgspec
import pytest

from pytest_cutlass.report import pages
from pytest_cutlass.report.history.store import read_history
from pytest_cutlass.report.schema import encode, load_report

HERE = Path(__file__).parent
STORED, PUBLISHED = HERE / "stored/1", HERE.parents[1] / "reports"


@pytest.mark.parametrize("folder", [STORED, PUBLISHED], ids=["version 1", "published"])
def test_a_report_opens_whole(folder):
    stored = json.loads((folder / "report.json").read_bytes())
    assert json.loads(encode(load_report(folder))) == stored


@pytest.mark.parametrize(
    ("folder", "device"), [(STORED, 0), (PUBLISHED, 0), (PUBLISHED, 1)], ids=["1", "cpu", "gpu"]
)
def test_a_history_opens_whole(folder, device):
    history = list(read_history(folder / "history"))[device]
    runs = (json.loads(file.read_bytes()) for file in sorted(history.folder.glob("*.json")))
    stored = [each for run in runs for each in run["benchmarks"]]
    assert not history.damaged
    for case, points in history.series.items():
        timings = json.loads(msgspec.json.encode([each.timing for each in points]))
        assert timings == [each["extra_info"] for each in stored if each["fullname"] == case]
    assert sum(map(len, history.series.values())) == len(stored) > 0


def test_an_acceptance_opens_whole():
    (history,) = read_history(STORED / "history")
    ((when, run),) = history.runs.items()
    assert history.accepted == {"compress-sm90-f16-t/4096x4096": when}
    assert history.retired == dict.fromkeys(run.vanished, when) == {"old/64x64x64": when}


def test_a_stored_report_still_makes_its_pages():
    report = load_report(STORED)
    for page in pages.html(report), pages.markdown(report):
        assert "2,047 of 4,096 elements wrong" in page
