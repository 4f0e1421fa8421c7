"""A folder of timed runs, which pytest-benchmark can read as its storage.

    <device>/0007_<time>_<random>.json    one run, in pytest-benchmark's format
    <device>/accepted/<time>_<random>.json    cases whose slowdown or absence is meant

Files are only ever added, each whole and under a name of its own. So writers need no lock, and two
copies of a history merge by copying.
"""

import re
import secrets
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pytest_cutlass.measurements import Stored, Timing, Trend
from pytest_cutlass.reporting import files
from pytest_cutlass.reporting.steps import Point, judge
from pytest_cutlass.terms import BadInput
from pytest_cutlass.toolchain.store import writable_folder, write_whole

FORMAT_VERSION = 1

Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class _Benchmark(Stored, frozen=True):
    fullname: str
    extra_info: Timing


class _Commit(Stored, frozen=True):
    id: str = ""


class _Machine(Stored, frozen=True):
    cutlass: str = ""
    headers: str = ""
    nvcc: str = ""
    node: str = ""


class _RunFile(Stored, frozen=True):
    datetime: Moment
    benchmarks: list[_Benchmark]
    machine_info: _Machine
    commit_info: _Commit
    cutlass_vanished: list[str] = []


class _Acceptance(Stored, frozen=True):
    version: int
    since: Moment
    cases: list[str]
    vanished: list[str] = []


@dataclass(frozen=True)
class Run:
    file: Path
    circumstances: Mapping[str, str]
    """What may explain a step."""
    vanished: Collection[str]


@dataclass
class DeviceHistory:
    folder: Path
    runs: dict[datetime, Run] = field(default_factory=dict)
    series: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))
    """By case id, oldest first."""
    accepted: dict[str, datetime] = field(default_factory=dict)
    retired: dict[str, datetime] = field(default_factory=dict)
    """When each case's absence was accepted."""
    damaged: list[str] = field(default_factory=list)
    """A sentence for each file that was left out."""

    @classmethod
    def read(cls, folder: Path) -> "DeviceHistory":
        history = cls(folder)
        for pattern, add in (
            ("*.json", history._add_run),
            ("accepted/*.json", history._add_accepted),
        ):
            for file in sorted(folder.glob(pattern)):
                try:
                    if not file.name.startswith("."):  # an archiver's or an editor's
                        add(file)
                except BadInput as error:
                    history.damaged.append(f"{error}; it is left out, and left alone")
        for points in history.series.values():
            points.sort(key=lambda point: point.when)
        return history

    def trend(self, case: str, comparisons: int, new: Timing | None = None) -> Trend:
        """Of a case's last run, or of a new one."""
        points = [*self.series.get(case, ()), *([Point(datetime.now(UTC), new)] if new else [])]
        return judge(points, comparisons, self._first_baseline(case))

    @property
    def cases(self) -> list[str]:
        """But for those whose absence has been accepted."""
        return sorted(
            case
            for case, points in self.series.items()
            if case not in self.retired or self.retired[case] < points[-1].when
        )

    @property
    def vanished(self) -> set[str]:
        """As the last run found."""
        return set(self.runs[max(self.runs)].vanished if self.runs else ()) & set(self.cases)

    def add(self, run: Mapping[str, Any], vanished: Collection[str] = ()) -> Path:
        """`run` is pytest-benchmark's JSON, with a `Timing` in each "extra_info"."""
        numbers = (re.match(r"\d*", each.name) for each in self.folder.glob("*.json"))
        number = 1 + max((int(each[0] or 0) for each in numbers if each), default=0)
        file = self.folder / f"{number:04}_{_unique_name()}"
        ours = {"cutlass_history": FORMAT_VERSION, "cutlass_vanished": sorted(vanished)}
        write_whole(file, msgspec.json.encode({**ours, **run}) + b"\n")
        return file

    def accept(self, cases: Collection[str], vanished: Collection[str]) -> None:
        """The baselines of `cases` start at their last runs. A vanished case keeps its own."""
        acceptance = _Acceptance(FORMAT_VERSION, max(self.runs), sorted(cases), sorted(vanished))
        content = msgspec.json.format(msgspec.json.encode(acceptance)) + b"\n"
        write_whole(writable_folder("--accept", self.folder / "accepted") / _unique_name(), content)

    def _first_baseline(self, case: str) -> int:
        if case not in self.accepted:
            return 0
        points, since = self.series.get(case, ()), self.accepted[case]
        return max(bisect_right(points, since, key=lambda it: it.when) - 1, 0)

    def _add_run(self, file: Path) -> None:
        run = files.read_versioned(file, _RunFile, FORMAT_VERSION, "cutlass_history")
        if run.datetime in self.runs:  # a copy would pass for a run without noise
            return
        circumstances = {"commit": run.commit_info.id[:12]} | msgspec.structs.asdict(
            run.machine_info
        )
        self.runs[run.datetime] = Run(file, circumstances, run.cutlass_vanished)
        for each in run.benchmarks:
            self.series[each.fullname].append(Point(run.datetime, each.extra_info))

    def _add_accepted(self, file: Path) -> None:
        acceptance = files.read_versioned(file, _Acceptance, FORMAT_VERSION)
        for times, cases in (self.accepted, acceptance.cases), (self.retired, acceptance.vanished):
            for case in cases:
                times[case] = max(times.get(case, acceptance.since), acceptance.since)


def device_folder(root: Path, device: str) -> Path:
    return root / "-".join(re.findall(r"[^\W_]+", device))


def read_history(root: Path) -> Iterator[DeviceHistory]:
    """`root` may also be one device's folder."""
    found = {file.parent for pattern in ("*.json", "*/*.json") for file in root.glob(pattern)}
    folders = (each for each in sorted(found) if each.name != "accepted")
    return map(DeviceHistory.read, folders)


def _unique_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}_{secrets.token_hex(4)}.json"
