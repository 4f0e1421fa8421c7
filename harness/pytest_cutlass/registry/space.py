"""The problems that Hypothesis may draw for one subject, and a drawn one as a registry entry."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cutlass.operations.problem import SCALARS, Choose, Problem, spell_extents
from pytest_cutlass.records import Case, Options
from pytest_cutlass.subjects.protocol import AnyCase, Subject

_PADS = 0, 0, 1, 3


@dataclass(frozen=True)
class Space:
    operation: type[Problem]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Of the problem: those that are not drawn, but fixed."""
    options: Mapping[str, Any] = field(default_factory=dict)
    kernel: Mapping[str, Any] = field(default_factory=dict)
    """The registry keys that chose the subject. A user's function has none."""
    id: str = "drawn"

    def case(self, search: "Search", choose: Choose) -> AnyCase | None:
        """None if a fixed setting makes the drawn problem impossible."""
        subject = search.subject
        whole = subject.contract.epilogue.is_integer
        alphas = [each for each in SCALARS if not whole or each == int(each)]
        betas = [0, 0, *filter(None, alphas)]
        problem = self.operation.drawn(subject.tiling, choose)
        scalars: dict[str, Any]
        scalars = {"alpha": alphas[choose(len(alphas))], "beta": betas[choose(len(betas))]}
        problem = replace(problem, **(scalars | dict(self.settings)))
        options = replace(Options(ld_pad=_PADS[choose(len(_PADS))]), **self.options)
        case = Case(subject, problem, options, run_seed=search.run_seed)
        return None if problem.impossibility else case

    def entry(self, case: AnyCase) -> list[str]:
        """Lines of TOML that list just this case, and so give it the same data."""
        if not self.kernel:
            return []
        names = dict(zip("ab", self.operation.operand_names, strict=True))
        table: dict[str, Any] = {"op": self.operation.operation}
        table |= {names.get(key, key): value for key, value in self.kernel.items()}
        table |= {"shapes": case.problem.shape_text, **case.problem.changed_settings}
        table |= {"ld_pad": case.options.ld_pad} if case.options.ld_pad else {}
        return ["", "[[kernels]]", *(f"{key} = {_toml(value)}" for key, value in table.items()), ""]


Search = Case[Subject, Space]


def _toml(value: Any) -> str:
    return json.dumps(spell_extents(value) if isinstance(value, tuple) else value, default=str)
