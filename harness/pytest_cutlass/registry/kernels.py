"""One [[kernels]] table into cases. A list in any field multiplies out."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pytest_cutlass.core import values
from pytest_cutlass.core.cases import CLUSTERING, SCHEDULING, Case, Expect, Options
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.spelling import is_spelling, lookup, parse_level, pick
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import Parsed, within
from pytest_cutlass.families.operation import Operation
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.workloads import timed_case, workloads
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.search_space import Search, why_unsupported
from pytest_cutlass.subjects.subject import AnyCase, Subject

MOST_EDGES = 20
"""About the most cases that "edges" stands for, besides its search."""
_MAX_INTEGER_SCALAR = 16  # a larger one could overflow an int32 output

_OPTIONS = {name: values.schema(Options)[name] for name in ("ld_pad", *SCHEDULING, *CLUSTERING)}
_SHAPE_KEYS = {"shapes": Expect.ACCEPT, "must_split": Expect.SPLIT, "refused": Expect.REFUSE}
_LEVEL = {"level": Annotated[Level, Parsed(lambda value: parse_level(values.text(value)))]}

Axes = dict[str, list[Any]]
Choices = dict[str, Any]
Given = tuple[Choices, MmaKernel]
"""A kernel, with the keys of an entry that has just that one."""
Listing = tuple[str, list[AnyCase | Search]]


@dataclass(frozen=True)
class Entry:
    """Read but not yet multiplied out, so that its size can be refused first."""

    operation: Operation
    level: Level
    kernel: Axes
    settings: Axes
    options: Axes
    shapes: list[tuple[str, Expect]]
    timed: list[str]
    given: Sequence[Given]
    """The kernels, if they are the generator's or a user's, and so no keys describe them."""

    @classmethod
    def read(cls, table: Mapping[str, Any]) -> list[Self]:
        """One for each operation that the table names."""
        named = [value for key, value in table.items() if key.lower() == "op"]
        if not named:
            valid = ", ".join(OPERATIONS)
            raise BadInput(f"`op` is missing (valid: {valid}), and so are `name` and `source`")
        with within("op"):
            names = (values.text(each) for each in values.as_list(named[0]))
            operations = dict.fromkeys(lookup("operation", name, OPERATIONS) for name in names)
        return [cls.of(operation, table) for operation in operations]

    @classmethod
    def for_kernels(cls, given: Sequence[Given], table: Mapping[str, Any]) -> Iterator[Self]:
        """One for each operation, and another for its kernels that have no c."""
        keys = {key.lower(): value for key, value in table.items()}
        for _, kernel in given:
            pick(kernel.id, "op", keys.get("op"), [kernel.mma.operation])
        sorts = grouped(given, lambda each: (each[1].mma.operation, each[1].mma.generated.has_c))
        for (operation, has_c), alike in sorts.items():
            beta = {} if has_c or "beta" in keys else {"beta": 0}
            yield cls.of(OPERATIONS[operation], {**table, **beta}, alike)

    @classmethod
    def of(
        cls, operation: Operation, table: Mapping[str, Any], given: Sequence[Given] = ()
    ) -> Self:
        problem = operation.problem
        spelled = dict(zip("ab", problem.operand_names, strict=False))
        owned = {name: [*_describing(it), *it.problem.settings] for name, it in OPERATIONS.items()}
        values.refuse_foreign(problem.operation, table, owned)
        describing = {} if given else _describing(operation)
        settings = {name: values.schema(problem)[name] for name in problem.settings}
        shape_keys = dict.fromkeys((*_SHAPE_KEYS, "timed"), str)
        groups: list[Mapping[str, Any]] = [describing, settings, _OPTIONS, shape_keys, _LEVEL]
        table = values.known_keys(table, ["op", *itertools.chain(*groups)])
        for required in ("arch", spelled["a"]):
            if required not in table and not given:
                raise BadInput(f"`{required}` is missing")
        kernel, chosen, options, shapes, level = (axes_of(table, group) for group in groups)
        for name, spelling in spelled.items():
            if spelling in kernel:
                kernel[name] = kernel.pop(spelling)
        timed = shapes.pop("timed", [])
        shapes = shapes or {"shapes": ["edges"]}
        return cls(
            operation,
            min(level.get("level", [Level.SMOKE])),
            kernel,
            chosen,
            options,
            [(shape, _SHAPE_KEYS[key]) for key, listed in shapes.items() for shape in listed],
            timed,
            given,
        )

    @property
    def most_cases(self) -> int:
        problems = sum(MOST_EDGES if shape.lower() == "edges" else 1 for shape, _ in self.shapes)
        axes, given = self.kernel | self.settings | self.options, len(self.given) or 1
        return (problems + len(self.timed)) * math.prod(map(len, axes.values()), start=given)

    def listings(self) -> Iterator[Listing]:
        """Each thing that the entry lists, by name, with its cases: one, or all the edges."""
        variations = list(itertools.product(product(self.settings), product(self.options)))
        made = ((it, self.operation.make(self.operation.keys(**it))) for it in product(self.kernel))
        for choices, subject in self.given or made:
            for (shape, expect), (settings, options) in itertools.product(self.shapes, variations):
                if shape.lower() == "edges" and expect is Expect.ACCEPT:
                    yield self._edges(subject, choices, settings, options)
                elif shape.lower() == "huge" and expect is Expect.ACCEPT:
                    yield self._huge(subject, settings, options)
                else:
                    yield self._shape(subject, shape, expect, settings, options)
            for shape, (settings, options) in itertools.product(self.timed, variations):
                with within("timed"):
                    problem = self.operation.problem.parse(shape, **settings)
                    case = timed_case(subject, problem, Options(**options), self.level)
                yield f"{case.id} under `timed`", [_valid(case)]

    def _edges(
        self, subject: Subject, choices: Choices, settings: Choices, options: Choices
    ) -> Listing:
        kind = self.operation.problem
        edges = [(Level.SMOKE, edge) for edge in kind.edges(subject.tiling)]
        edges += ((Level.NIGHTLY, edge) for edge in kind.inner_edges(subject.tiling))
        fixed, sweep = settings | options, self.operation.sweep(subject, kind)
        # A sweep's expectations hold only under its own options.
        if fixed.keys().isdisjoint(sweep.varies):
            edges += sweep.edges
        made = [
            edge.under(settings, options).case(subject, max(level, self.level))
            for level, edge in edges
            # One that is refused for a setting might not be under the entry's own.
            if edge.expect is not Expect.REFUSE
            or settings.keys().isdisjoint(edge.problem.changed_settings)
        ]
        # If no edge is possible, the first one's reason is the error.
        possible = [case for case in made if not why_unsupported(case)] or made
        cases: list[AnyCase | Search] = list(map(_valid, possible))
        cases += workloads(subject, kind, self.level, settings, options, sweep.timed)
        for space in (each(kind, settings, options, choices) for each in sweep.spaces):
            cases.append(Case(subject, space, level=max(self.level, Level.STANDARD)))
        chosen = "".join(f" with {key} = {value}" for key, value in fixed.items())
        return f"{subject.id}/edges{chosen}", cases

    def _huge(self, subject: Subject, settings: Choices, options: Choices) -> Listing:
        if fixed := sorted((settings | options).keys() - {"alpha", "beta"}):
            raise BadInput(f'"huge" sets its own `{fixed[0]}`; give it an entry of its own')
        if not (edge := self.operation.problem.huge(subject.tiling)):
            raise BadInput(f'{self.operation.problem.operation} has no "huge" shape')
        case = edge.under(settings, {}).case(subject, self.level)
        return case.id, [_valid(case)]

    def _shape(
        self, subject: Subject, shape: str, expect: Expect, settings: Choices, options: Choices
    ) -> Listing:
        (key,) = (key for key, meaning in _SHAPE_KEYS.items() if meaning is expect)
        with within(f'{key} (besides "edges" and "huge")' if expect is Expect.ACCEPT else key):
            problem = self.operation.problem.parse(shape, **settings)
        timed = expect is not Expect.REFUSE and not problem.is_empty
        case = Case(subject, problem, Options(**options), expect, self.level, timed=timed)
        return case.id, [_valid(case)]


def split_keys(table: Mapping[str, Any], keys: Sequence[str]) -> tuple[Choices, Choices]:
    """Those keys under their proper spellings, and the rest."""
    ours = {key: it for key, it in table.items() if any(is_spelling(key, each) for each in keys)}
    return values.known_keys(ours, keys), {key: it for key, it in table.items() if key not in ours}


def _describing(operation: Operation) -> dict[str, Any]:
    """The keys that choose a subject, with the operation's own names for a and b."""
    spelled = dict(zip("ab", operation.problem.operand_names, strict=False))
    return {spelled.get(key, key): kind for key, kind in values.schema(operation.keys).items()}


def axes_of(table: Mapping[str, Any], schema: Mapping[str, Any]) -> Axes:
    axes = {}
    for key, annotation in schema.items():
        if key in table:
            with within(key):
                axes[key] = [values.read(key, annotation, x) for x in values.as_list(table[key])]
    return axes


def product(axes: Axes) -> Iterator[Choices]:
    return (dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values()))


def _valid(case: AnyCase) -> AnyCase:
    problem: Any = case.problem
    if reason := why_unsupported(case):
        raise BadInput(f"{problem.id}{case.options.id}: {reason}")
    if not case.options.period and problem.excess:
        raise BadInput(problem.excess)
    if "alpha" in problem.settings and case.subject.contract.epilogue.is_integer:
        for name, value in (("alpha", problem.alpha), ("beta", problem.beta)):
            nearest = max(-_MAX_INTEGER_SCALAR, min(round(value), _MAX_INTEGER_SCALAR))
            if value != nearest:
                raise BadInput(
                    f"an s32 epilogue takes a whole {name} up to {_MAX_INTEGER_SCALAR} in size,"
                    f" and not {value:g}; the nearest valid value is {nearest}"
                )
    return case
