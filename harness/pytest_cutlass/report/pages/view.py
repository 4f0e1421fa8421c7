"""The content that both pages show. Nothing is cut here: each page limits its own lists."""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.measurements import State
from pytest_cutlass.core.terms import Family, Stage, Target
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.report.pages import evidence, speed
from pytest_cutlass.report.pages.causes import causes
from pytest_cutlass.report.pages.evidence import SLOWER, Count, Coverage
from pytest_cutlass.report.schema import Entry, Report, Setup
from pytest_cutlass.report.wording import counted, listed, moment

_NOT_SHOWN = Outcome.SKIPPED, Outcome.REFUSED, Outcome.INCONCLUSIVE


@dataclass(frozen=True)
class Headline:
    tone: str
    """One of "failed", "slower", "unsure" and "passed"."""
    words: str
    """The words hold no user's text, so they need no escaping."""


class View:
    def __init__(self, report: Report) -> None:
        self.report, tests = report, report.tests
        self.date = f"{moment(report.created)} UTC"
        self.setups = tuple(map(_facts, report.setups))
        self.tally = evidence.tally(tests)
        self.failures = causes(tests, Outcome.FAILED)
        self.known_faults = causes(tests, Outcome.KNOWN_FAULT)
        self.not_shown = tuple(cause for outcome in _NOT_SHOWN for cause in causes(tests, outcome))
        self.slowdowns = speed.slowdowns(tests)
        self.timed = speed.timed(tests)
        self.pairs = speed.pairs(self.timed)
        self.histories = speed.histories(tests)
        self.evidence = tuple(evidence.rows(tests))
        self.stages = sorted({each.stage for each in tests}, key=list(Stage).index)
        self.has_stand_ins = any(Family.EMULATED in each.families for each in tests)
        self.kernels = evidence.kernels(tests)
        self.shares = evidence.shares(tests)
        self.headline = _headline(report, self.tally, len(self.slowdowns))
        self.scope = " ".join([*_coverage(tests), *_doubts(report, self.histories)])
        """Sentences under the headline: which code ran on a GPU, and which times are in doubt."""


def _headline(report: Report, tally: tuple[Count, ...], slower: int) -> Headline:
    """List every kind of bad news. The worst one sets the tone."""
    counts = {each.status: each.tests for each in tally}
    failed = counts.get(Outcome.FAILED, 0)
    candidates = (
        (failed, "failed", f"{counted(failed, 'test')} failed"),
        (slower, SLOWER, f"{counted(slower, 'case')} slowed down"),
        (report.errors, "unsure", "the run could not finish"),
        (not counts, "unsure", "no tests ran"),
        (counts and not evidence.gpus(report.tests), "unsure", "nothing ran on a GPU"),
    )
    if news := [Headline(tone, words) for holds, tone, words in candidates if holds]:
        words = listed([each.words for each in news])
        return Headline(news[0].tone, words[0].upper() + words[1:])
    if Outcome.PASSED not in counts:
        return Headline("unsure", "Nothing passed, and nothing failed")
    if len(counts) == 1:
        return Headline("passed", "All passed")
    return Headline("passed", f"No failures: {counted(counts[Outcome.PASSED], 'test')} passed")


def _coverage(tests: tuple[Entry, ...]) -> Iterator[str]:
    by_target = grouped(tests, lambda each: each.target)
    targets = (each for each in Target if each in by_target and each is not Target.CPU)
    by_kind = grouped(targets, lambda each: Coverage.of(by_target[each]).kind)
    sentences = {
        "gpu": "Code for {} ran on a GPU.",
        "simulated": "Code for {} was only simulated.",
        "stand-in": "Only stand-ins ran for {}.",
        "not-run": "Code for {} did not run on a GPU.",
    }
    return (words.format(listed(by_kind[k])) for k, words in sentences.items() if k in by_kind)


def _doubts(report: Report, histories: dict[State, tuple[Entry, ...]]) -> Iterator[str]:
    for cases, words in (
        (histories.get(State.NO_BASELINE), "No baseline yet for {}."),
        (histories.get(State.CANNOT_TELL), "Cannot tell whether {} slowed down."),
        (report.vanished, "The history holds {} that this run did not time."),
    ):
        if cases:
            yield words.format(counted(len(cases), "case"))


def _facts(setup: Setup) -> dict[str, str]:
    facts = {
        "GPU": setup.gpu or "none",
        "Driver": setup.driver,
        "CUDA": setup.cuda,
        "nvcc": setup.nvcc,
        "CUTLASS": f"{setup.cutlass} ({setup.headers[:8]})" if setup.headers else setup.cutlass,
        "torch": setup.torch,
        "Harness": setup.harness,
        "Level": setup.level,
        "Seed": str(setup.seed),
    }
    return {name: value for name, value in facts.items() if value}
