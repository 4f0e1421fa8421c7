"""The cases of one candidate: those of its `shapes`, and the timed ones."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Case, Change, Expect, Options
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import within
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.registry.workloads import timed_case, workloads
from pytest_cutlass.subjects.candidate import AnyCandidate
from pytest_cutlass.subjects.search_space import Search, SearchSpace, why_unsupported
from pytest_cutlass.subjects.subject import AnyCase

_IN_EVERY_WAY = 2  # of the first shapes; later ones take the subject's variations in turn
_SCALARS = {"alpha": -1.7, "beta": 0.3}
_CHANGED_ELEMENTS = 2**10, 2**19
_MOST_IN_PLACE = 2**19  # elements of a tensor, in a default case that is repeated with c as d


def cases_of(subject: AnyCandidate, arguments: Mapping[str, Any]) -> list[AnyCase | Search]:
    """Every case of every level, under the declaration's arguments. Raises `BadInput`."""
    kind, is_in_place = subject.operation, arguments["in_place"]
    listing = _Listing(subject, {"ld_pad": 0} if arguments["contiguous"] else {})
    with within("shapes"):
        shapes = values.read("shapes", tuple[str, ...], arguments["shapes"])
        words = {"edges", "huge"} & {*map(str.lower, shapes)}
        named = [subject.named_problem(it) for it in shapes if it.lower() not in words]
        if words == {"huge"} and not listing.huge():
            raise BadInput('this function has no "huge" shape')
    usual = subject.default_shapes() if "edges" in words else ()
    edges = [(level, it) for level, it in usual if not subject.fitted(it.problem).excess]
    for problem in named:
        edges.append((Level.SMOKE, Edge(problem)))
        if "alpha" in kind.settings:
            edges.append((Level.SMOKE, Edge(replace(problem, **_SCALARS))))
    listed = [
        replace(case, timed=case.problem in named and not case.problem.is_empty)
        for case in listing.varied(edges)
    ]
    if is_in_place:
        small = (it for it in listed if it.problem.most_elements <= _MOST_IN_PLACE or not words)
        adding = [it for it in small if "c" not in it.problem.unread]
        listed += (replace(it, options=replace(it.options, in_place=True)) for it in adding)
    cases: list[AnyCase | Search] = [*listed]
    if "edges" in words:
        cases += listing.changed(listed)
        varied = [each | {"in_place": True} for each in subject.variations if is_in_place]
        space = SearchSpace(
            kind, listing.settings, listing.options, {}, (*subject.variations, *varied)
        )
        cases.append(Case(subject, space, level=Level.STANDARD))
    if words:
        cases += listing.huge(Level.SMOKE if "huge" in words else Level.NIGHTLY)
    distinct: dict[str, AnyCase | Search] = {}
    for each in cases:
        distinct.setdefault(each.id, each)
    for each in listing.timed(arguments["timed"], "edges" in words):
        distinct[each.id] = replace(distinct.get(each.id, each), timed=True, level=each.level)
    return list(distinct.values())


@dataclass(frozen=True)
class _Listing:
    subject: AnyCandidate
    options: Mapping[str, Any]
    """Those that every case has."""

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the function cannot be told."""
        subject, neutral = self.subject, {"alpha": 1, "beta": 0}
        has_one_batch = "batch" in subject.operation.settings and not subject.is_batched
        unnamed = {name: it for name, it in neutral.items() if name not in subject.parameters}
        return {"batch": 1} | unnamed if has_one_batch else unnamed

    def varied(self, edges: list[tuple[Level, Edge]]) -> Iterator[AnyCase]:
        ways = self.subject.variations
        for index, (level, edge) in enumerate(edges):
            # Shapes come in fours, which must not all meet the same four variations.
            turn = (index + index // len(ways)) % len(ways)
            for way in ways if index < _IN_EVERY_WAY else [ways[turn]]:
                yield self._case(level, edge.under({}, way))

    def changed(self, cases: list[AnyCase]) -> Iterator[AnyCase]:
        """A call of some size, an even one and a large one, each again with one thing changed."""
        least, most = _CHANGED_ELEMENTS
        plain = [it for it in cases if it.expect is Expect.ACCEPT and it.level < Level.NIGHTLY]
        sized = [it for it in plain if least <= it.problem.most_elements <= most]
        sized = [it for it in sized if it.level is Level.STANDARD and not it.is_brief] or sized
        even = sorted(sized, key=lambda it: math.gcd(*(shape[-1] for shape in it.problem.shapes)))
        large = sorted(sized, key=lambda it: it.problem.most_products)
        for case in sized[:1] + even[-1:] + large[-1:]:
            problem, options = case.problem, case.options
            edges = [
                (x, Edge(it, options)) for x, it in problem.changes(self.subject.tiling.offered)
            ]
            padded = replace(options, ld_pad=options.ld_pad + 1, padded="")
            edges.append(("strides", Edge(problem, padded)))
            for name, edge in (each for each in edges if not each[1].problem.why_invalid):
                other = self._case(Level.STANDARD, replace(edge, is_brief=True))
                if (other.problem, other.options.id) != (problem, options.id):
                    yield replace(other, change=Change(name, problem, options))

    def huge(self, level: Level = Level.NIGHTLY) -> list[AnyCase]:
        cases = (self._case(level, edge) for edge in self.subject.huge_shapes())
        return [each for each in cases if not why_unsupported(each)]

    def timed(self, shapes: Any, has_usual: bool) -> list[AnyCase]:
        subject = self.subject
        if shapes in ((), []):
            usual = workloads(subject, subject.operation, Level.SMOKE, {}, {}) if has_usual else ()
            return [replace(each, problem=subject.fitted(each.problem)) for each in usual]
        with within("timed"):
            problems = map(subject.named_problem, values.read("timed", tuple[str, ...], shapes))
            return [timed_case(subject, each, Options(), Level.SMOKE) for each in problems]

    def _case(self, level: Level, edge: Edge) -> AnyCase:
        problem = self.subject.fitted(edge.problem)
        if self.subject.contract.epilogue.is_integer:
            problem = replace(problem, alpha=_whole(problem.alpha), beta=_whole(problem.beta))
        fitted = replace(edge, problem=problem).under(self.settings, self.options)
        return fitted.case(self.subject, level)


def _whole(scalar: float) -> float:
    return math.copysign(math.ceil(abs(scalar)), scalar)
