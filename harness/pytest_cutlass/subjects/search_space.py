"""The problems that Hypothesis may draw for one subject, and a drawn one as a registry entry."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from pytest_cutlass.core.cases import TILE_ORDER, Case, Expect, Options
from pytest_cutlass.core.shapes import spell_extents, spell_setting
from pytest_cutlass.core.terms import Level
from pytest_cutlass.numerics.formats import WHOLE
from pytest_cutlass.oracle.problem import Choose, Edge, Problem, one_of
from pytest_cutlass.subjects.subject import AnyCase, Subject

_PADS = 0, 0, 1, 3
_SCALARS = 1, 0, -1, 2, 0.3, -1.7
_STREAMK = "a kernel with streamk = true"
_NEEDS = {
    **dict.fromkeys(TILE_ORDER, "a GEMM kernel with a persistent schedule"),
    "splits": f"{_STREAMK}, or split_k = true",
    "max_active_clusters": "a persistent kernel with a cluster, and on sm100 with streamk = true",
    "fallback_cluster": "a kernel with runtime_cluster = true",
}


def why_unsupported(case: AnyCase) -> str:
    """Why the problem and the options cannot even be put to the subject; empty if they can."""
    names = list(case.options.scheduling)
    if case.expect is Expect.SPLIT:
        names.append("must_split")
    if lacking := next((name for name in names if name not in case.subject.scheduling), None):
        return f"`{lacking}` needs {_NEEDS.get(lacking, _STREAMK)}"
    if case.expect is Expect.SPLIT and case.problem.is_empty:
        return "an empty problem has nothing to split"
    if (lines := case.subject.contract.a.scale_lines) != WHOLE and case.options.period % lines:
        return f"the data of a huge problem does not repeat in blocks of {lines} rows"
    return case.problem.why_invalid or case.subject.why_unsupported(case.problem, case.options)


@dataclass(frozen=True)
class SearchSpace:
    is_search: ClassVar[bool] = True
    name: ClassVar[str] = "drawn"
    draws: ClassVar[Mapping[Level, int]] = {Level.STANDARD: 16, Level.NIGHTLY: 48}
    on_host: ClassVar[bool] = False
    """It belongs to the `host` stage, and nothing is launched."""

    operation: type[Problem]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The problem's settings that are not drawn, but fixed."""
    options: Mapping[str, Any] = field(default_factory=dict)
    kernel: Mapping[str, Any] = field(default_factory=dict)
    """The registry keys that chose the subject. A user's function has none."""
    variations: Sequence[Mapping[str, Any]] = ({},)
    """Further options, of which one set is drawn."""

    @property
    def id(self) -> str:
        fixed = {**self.settings, **self.options} if self.kernel else {}
        return "-".join([self.name, *map(spell_setting, fixed, fixed.values())])

    def case(self, search: "Search", choose: Choose) -> AnyCase | None:
        """None if what was drawn cannot be put to the subject."""
        problem, options = self._draw(search.subject, choose)
        problem, options = replace(problem, **self.settings), replace(options, **self.options)
        case = Case(search.subject, problem, options, run_seed=search.run_seed, soak=search.soak)
        return None if why_unsupported(case) or problem.excess else case

    def entry(self, case: AnyCase) -> list[str]:
        """Lines of TOML that list just this case, and so give it the same data."""
        if not self.kernel:
            return []
        names = dict(zip("ab", self.operation.operand_names, strict=False))
        table: dict[str, Any] = {"op": self.operation.operation}
        table |= {names.get(key, key): value for key, value in self.kernel.items()}
        table |= {"shapes": case.problem.shape_text, **case.problem.changed_settings}
        table |= {"ld_pad": case.options.ld_pad} if case.options.ld_pad else {}
        table |= case.options.scheduling
        return ["", "[[kernels]]", *(f"{key} = {_toml(value)}" for key, value in table.items()), ""]

    def _draw(self, subject: Subject, choose: Choose) -> tuple[Any, Options]:
        problem: Any = self.operation.drawn(subject.tiling, choose)
        if "alpha" in problem.settings:
            whole = subject.contract.epilogue.is_integer
            alphas = [each for each in _SCALARS if not whole or each == int(each)]
            alpha, beta = (one_of(each, choose) for each in (alphas, [0, 0, *filter(None, alphas)]))
            problem = replace(problem, alpha=alpha, beta=beta)
        options = Options(ld_pad=one_of(_PADS, choose))
        if len(self.variations) > 1:
            options = replace(options, **one_of(self.variations, choose))
        return problem, options


Search = Case[Subject, SearchSpace]


class Sweep(NamedTuple):
    """What a subject's features add to its "edges"."""

    spaces: tuple[type[SearchSpace], ...] = (SearchSpace,)
    edges: Sequence[tuple[Level, Edge]] = ()
    varies: tuple[str, ...] = ()
    """The keys that those edges set."""
    timed: Sequence[tuple[Level, Edge]] = ()


def _toml(value: Any) -> str:
    return json.dumps(spell_extents(value) if isinstance(value, tuple) else value, default=str)
