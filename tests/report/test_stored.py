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


@pytest.mark.parametrize(
    "folder", [STORED, HERE / "stored/2", PUBLISHED], ids=["1", "2", "published"]
)
def test_a_report_opens_whole(folder):
    stored = json.loads((folder / "report.json").read_bytes())
    loaded = json.loads(encode(load_report(folder)))
    if stored["version"] == 1:  # its findings gain fields, and lose nothing
        loaded["version"] = 1
        for finding in (each for test in loaded["tests"] for each in test.get("findings", ())):
            for name in "kind", "first", "where", "likely":
                finding.pop(name, None)
    assert loaded == stored


def test_the_findings_of_version_1_get_their_fields():
    findings = [each for test in load_report(STORED).tests for each in test.findings]
    assert [each.kind for each in findings] == ["refusal"] * 5 + ["other"] * 3
    assert (findings[-1].first, findings[-1].where, findings[-1].likely) == (
        "d[32, 0] = 0.0, expected 34696.0 (exact inputs, no tolerance)",
        "in 2 of 4 32x32 tiles: rows 32..63, all columns",
        "these elements are zero: their products never arrive",
    )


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
