"""A folder of timed runs, which pytest-benchmark can read as its storage.

    <device>/0007_<time>_<random>.json    one run, in pytest-benchmark's format
    <device>/accepted/<time>_<random>.json    cases whose slowdown or absence is meant

Files are only ever added, each whole and under a name of its own. So writers need no lock, and two
copies of a history merge by copying.
"""

import math
import re
import secrets
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.measurements import State, Stored, Timing, Trend
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.report.files import FileKind, Moment, OtherKind, read_versioned
from pytest_cutlass.report.history.series import HELD
from pytest_cutlass.report.history.steps import Point, judge
from pytest_cutlass.report.wording import in_utc
from pytest_cutlass.toolchain.store import writable_folder, write_whole

FORMAT_VERSION = 1

T = TypeVar("T")


class Place(NamedTuple):
    """A run's position in the history. A clock may be wrong, so the file's number overrules it."""

    time: datetime
    """The run's own time or, if that cannot be right, the time of the run before it."""
    number: int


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
    """Facts that may explain a step, such as the commit and the compiler."""
    vanished: Collection[str]
    place: Place


@dataclass
class DeviceHistory:
    folder: Path
    runs: dict[datetime, Run] = field(default_factory=dict)
    """The runs in order, each under the time that its file states."""
    series: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))
    """The points of each case id, in the order of the runs."""
    accepted: dict[str, datetime] = field(default_factory=dict)
    retired: dict[str, datetime] = field(default_factory=dict)
    """When each case's absence was accepted."""
    damaged: list[str] = field(default_factory=list)
    """A sentence for each file that was left out."""
    lost: list[Path] = field(default_factory=list)
    """The damaged files that may have been runs."""

    @classmethod
    def read(cls, folder: Path) -> "DeviceHistory":
        history = cls(folder)
        history._add_runs(history._load("*.json", FileKind.RUN, _RunFile))
        for _, each in history._load("accepted/*.json", FileKind.ACCEPTANCE, _Acceptance):
            history._add_accepted(each)
        return history

    def trend(self, case: str, comparisons: int, new: Timing | None = None) -> Trend:
        """Judge a case's last run, or the `new` timing if one is given."""
        points = [*self.series.get(case, ()), *([Point(datetime.now(UTC), new)] if new else [])]
        trend = judge(points, comparisons, self._first_baseline(case))
        if trend.state is not State.SLOWER and (lost := self.lost_for(case, is_new=bool(new))):
            doubt = f"{lost[0].name} cannot be read"
            return msgspec.structs.replace(trend, state=State.CANNOT_TELL, doubt=doubt)
        return trend

    def lost_for(self, case: str, is_new: bool = False) -> list[Path]:
        """The unreadable runs that may hold a case's baseline, its last time or a whole level."""
        if not self.lost:
            return []
        points = self.series.get(case, [])[self._first_baseline(case) :]
        numbers = [self.runs[each.when].place.number for each in points]
        first = min(numbers, default=math.inf)
        last = math.inf if is_new else max(numbers, default=0)
        lost = [it for it in self.lost if case not in self.accepted or _number(it) >= first]
        return lost if len(lost) >= HELD else [it for it in lost if not first < _number(it) < last]

    @property
    def cases(self) -> list[str]:
        """The ids of the cases, except those whose absence has been accepted."""
        return sorted(
            case
            for case, points in self.series.items()
            if case not in self.retired
            or self._place(self.retired[case]) < self._place(points[-1].when)
        )

    @property
    def vanished(self) -> set[str]:
        """The cases that the last run found to be missing."""
        return set(self.runs[[*self.runs][-1]].vanished if self.runs else ()) & set(self.cases)

    def add(self, run: Mapping[str, Any], vanished: Collection[str] = ()) -> Path:
        """Store `run`, which is pytest-benchmark's JSON with a `Timing` in each "extra_info"."""
        number = 1 + max(map(_number, self.folder.glob("*.json")), default=0)
        file = self.folder / f"{number:04}_{_unique_name()}"
        ours = {"cutlass_history": FORMAT_VERSION, "cutlass_vanished": sorted(vanished)}
        write_whole(file, msgspec.json.encode({**ours, **run}) + b"\n")
        return file

    def accept(self, cases: Collection[str], vanished: Collection[str]) -> None:
        """Restart the baselines of `cases` at their last runs. A vanished case keeps its own."""
        acceptance = _Acceptance(FORMAT_VERSION, [*self.runs][-1], sorted(cases), sorted(vanished))
        content = msgspec.json.format(msgspec.json.encode(acceptance)) + b"\n"
        write_whole(writable_folder("--accept", self.folder / "accepted") / _unique_name(), content)

    def _first_baseline(self, case: str) -> int:
        if case not in self.accepted:
            return 0
        points, since = self.series.get(case, ()), self._place(self.accepted[case])
        return max(bisect_right(points, since, key=lambda it: self._place(it.when)) - 1, 0)

    def _place(self, when: datetime) -> Place:
        """Return the place of the run with that time, even if its file has been deleted."""
        return self.runs[when].place if when in self.runs else Place(when, 0)

    def _load(self, glob: str, kind: FileKind, record: type[T]) -> Iterator[tuple[Path, T]]:
        for file in sorted(self.folder.glob(glob)):
            try:
                if not file.name.startswith("."):  # hidden files are an archiver's or an editor's
                    yield file, read_versioned(file, kind, record, FORMAT_VERSION)
            except BadInput as error:
                self.damaged.append(f"{error}; it is left out, and left alone")
                if kind is FileKind.RUN and _number(file) and not isinstance(error, OtherKind):
                    self.lost.append(file)

    def _add_runs(self, files: Iterable[tuple[Path, _RunFile]]) -> None:
        stored: dict[datetime, tuple[Path, _RunFile]] = {}
        for file, run in files:
            when = in_utc(run.datetime)
            while when in stored and stored[when][1] != run:  # a clock that stands still
                when += timedelta(microseconds=1)
            stored.setdefault(when, (file, run))  # a copy would pass for a run without noise
        places = _places({when: _number(file) for when, (file, _) in stored.items()})
        for when in sorted(places, key=lambda it: (places[it], it)):
            file, run = stored[when]
            facts = {"commit": run.commit_info.id[:12]} | msgspec.structs.asdict(run.machine_info)
            self.runs[when] = Run(file, facts, run.cutlass_vanished, places[when])
            for each in run.benchmarks:
                self.series[each.fullname].append(Point(when, each.extra_info))

    def _add_accepted(self, acceptance: _Acceptance) -> None:
        since = in_utc(acceptance.since)
        for times, cases in (self.accepted, acceptance.cases), (self.retired, acceptance.vanished):
            for case in cases:
                times[case] = max(times.get(case, since), since, key=self._place)


def why_no_verdict(lost: Collection[Path]) -> str:
    """Explain the files that `DeviceHistory.lost_for` found; empty if it found none."""
    if not lost:
        return ""
    return (
        f"no verdict on speed: {min(lost)} cannot be read, and may hide a slowdown;"
        " restore it, or delete it"
    )


def device_folder(root: Path, device: str) -> Path:
    return root / "-".join(re.findall(r"[^\W_]+", device))


def read_history(root: Path) -> Iterator[DeviceHistory]:
    """Read the history of each device under `root`, which may also be one device's folder."""
    found = {file.parent for pattern in ("*.json", "*/*.json") for file in root.glob(pattern)}
    folders = (each for each in sorted(found) if each.name != "accepted")
    return map(DeviceHistory.read, folders)


def _places(numbers: Mapping[datetime, int]) -> dict[datetime, Place]:
    """Place each run by its time, unless that is in the future or contradicts the files' numbers.

    Where histories were merged, a run is only known to follow some run with a lower number.
    """
    places: dict[datetime, Place] = {}
    below, now = [datetime.min.replace(tzinfo=UTC)], datetime.now(UTC)
    for number, times in sorted(grouped(numbers, numbers.__getitem__).items()):
        for when in times:
            places[when] = Place(when if min(below) <= when <= now else max(below), number)
        if number:
            below = [places[when].time for when in times]
    return places


def _number(file: Path) -> int:
    """Return the sequence number that starts the file's name, or 0 if it has been renamed."""
    return int(found[1]) if (found := re.match(r"([0-9]+)_", file.name)) else 0


def _unique_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}_{secrets.token_hex(4)}.json"
