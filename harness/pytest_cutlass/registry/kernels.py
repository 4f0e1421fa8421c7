"""One [[kernels]] table into cases. A list in any field multiplies out."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from pytest_cutlass.core.cases import Case, Decomposition, Expect, Options, Raster, Reduction
from pytest_cutlass.core.spelling import parse_level, parse_target
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.emit.fused_gemm import Strategy
from pytest_cutlass.emit.mma import AnyMma
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.oracle.transforms import Transform
from pytest_cutlass.oracle.voxel_conv import Outputs
from pytest_cutlass.registry import values
from pytest_cutlass.registry.space import Search, why_unsupported
from pytest_cutlass.registry.splitting import splitting_of
from pytest_cutlass.registry.values import Reader, within
from pytest_cutlass.registry.workloads import timed_case, workloads
from pytest_cutlass.subjects.catalog import OPERATIONS, kernel_keys, make_subject
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.protocol import AnyCase, Multiplier, Subject

MOST_EDGES = 20
"""That "edges" stands for, besides its search."""
_MAX_INTEGER_SCALAR = 16  # a larger one could overflow an int32 output

_OPERATIONS = {each.operation: each for each in OPERATIONS}
_KERNEL_KEYS: Mapping[str, Reader] = {
    "arch": lambda value: parse_target(str(value)),
    **dict.fromkeys("abcd", values.format),
    "layout": values.text,
    "tile": values.tile,
    "cluster": values.cluster,
    "stages": values.count(2, 32),
    "alignment": values.count(1, 128),
    "schedule": values.text,
    "epilogue": values.text,
    "streamk": values.flag,
    "fast_accum": values.flag,
    "compressor": values.flag,
    "split_k": values.flag,
    "gather": values.text,
    "scatter": values.flag,
    "flags": values.text,
    "scale_block": values.tile,
    "emulated": values.flag,
    "config": lambda value: parse_target(str(value)),
    "tile_k": values.count(1, 4096),
    "runtime_type": values.flag,
    "backend": values.text,
    "strategy": values.member("strategy", Strategy),
}
_SETTINGS: Mapping[str, Reader] = {
    "alpha": values.scalar,
    "beta": values.scalar,
    "batch": values.count(1, 2**16 - 1),
    "negative_zeros": values.flag,
    "outputs": values.member("outputs", Outputs),
    "pad": values.pad,
    "border": values.scalar,
    "transform": values.member("transform", Transform),
}
LEAST_PER_AXIS = {"stride": 1, "padding": 0, "dilation": 1}
"""The settings with a number for each spatial axis."""
_OPTIONS: Mapping[str, Reader] = {
    "ld_pad": values.count(0, 64),
    "decomposition": values.member("decomposition", Decomposition),
    "splits": values.count(0, 1024),
    "reduction": values.member("reduction", Reduction),
    "raster": values.member("raster order", Raster),
    "swizzle": values.count(1, 8),
    "sm_count": values.count(1, 1024),
}
_SHAPE_KEYS = {"shapes": Expect.ACCEPT, "must_split": Expect.SPLIT, "refused": Expect.REFUSE}
_LEVEL: Mapping[str, Reader] = {"level": lambda value: parse_level(values.text(value))}

Axes = dict[str, list[Any]]
Choices = dict[str, Any]
Listing = tuple[str, list[AnyCase | Search]]


@dataclass(frozen=True)
class Entry:
    """Read but not yet multiplied out, so that its size can be refused first."""

    operation: type[Problem]
    level: Level
    kernel: Axes
    settings: Axes
    options: Axes
    shapes: list[tuple[str, Expect]]
    timed: list[str]
    named: Mapping[str, AnyMma]
    """The generator's kernels, if the entry lists those."""

    @classmethod
    def read(cls, table: Mapping[str, Any]) -> list[Self]:
        """One for each operation that the table names."""
        named = [value for key, value in table.items() if key.lower() == "op"]
        if not named:
            raise BadInput(f"`op` is missing (valid: {', '.join(_OPERATIONS)}), and so is `name`")
        with within("op"):
            read = values.one_of("operation", _OPERATIONS)
            operations = dict.fromkeys(map(read, values.as_list(named[0])))
        return [cls.of(operation, table) for operation in operations]

    @classmethod
    def of(
        cls, operation: type[Problem], table: Mapping[str, Any], named: Sequence[AnyMma] = ()
    ) -> Self:
        spelled = dict(zip("ab", operation.operand_names, strict=False))
        keys = () if named else kernel_keys(operation)
        describing = {spelled.get(key, key): _KERNEL_KEYS[key] for key in keys}
        settings = {
            name: _SETTINGS.get(name) or values.per_axis(LEAST_PER_AXIS[name], operation.rank)
            for name in operation.settings
        }
        shape_keys = dict.fromkeys((*_SHAPE_KEYS, "timed"), values.text)
        groups = describing, settings, _OPTIONS, shape_keys, _LEVEL
        valid = {"op": None} | {key: None for group in groups for key in group}
        table = values.known_keys(table, valid)
        for required in ("arch", spelled["a"]):
            if required not in table and not named:
                raise BadInput(f"`{required}` is missing")
        kernel, chosen, options, shapes, level = (_axes(table, group) for group in groups)
        for name, spelling in spelled.items():
            if spelling in kernel:
                kernel[name] = kernel.pop(spelling)
        timed = shapes.pop("timed", [])
        shapes = shapes or {"shapes": ["edges"]}
        return cls(
            operation,
            min(level.get("level", [Level.SMOKE])),
            kernel or {"name": [each.id for each in named]},
            chosen,
            options,
            [(shape, _SHAPE_KEYS[key]) for key, listed in shapes.items() for shape in listed],
            timed,
            {each.id: each for each in named},
        )

    @property
    def most_cases(self) -> int:
        problems = sum(MOST_EDGES if _is_edges(shape) else 1 for shape, _ in self.shapes)
        axes = self.kernel | self.settings | self.options
        return (problems + len(self.timed)) * math.prod(map(len, axes.values()))

    def listings(self) -> Iterator[Listing]:
        """Each thing that the entry lists, by name, with its cases: one, or all the edges."""
        for choices in _product(self.kernel):
            named = self.named.get(choices.get("name", ""))
            subject = EmittedKernel(named) if named else make_subject(self.operation, **choices)
            for (shape, expect), settings, options in itertools.product(
                self.shapes, _product(self.settings), _product(self.options)
            ):
                if _is_edges(shape) and expect is Expect.ACCEPT:
                    yield self._edges(subject, choices, settings, options)
                elif shape.lower() == "huge" and expect is Expect.ACCEPT:
                    yield self._huge(subject, settings, options)
                else:
                    yield self._shape(subject, shape, expect, settings, options)
            for shape, settings, options in itertools.product(
                self.timed, _product(self.settings), _product(self.options)
            ):
                with within("timed"):
                    problem = self.operation.parse(shape, **settings)
                    case = timed_case(subject, problem, Options(**options), self.level)
                yield f"{case.id} under `timed`", [_valid(case)]

    def _edges(
        self, subject: Subject, choices: Choices, settings: Choices, options: Choices
    ) -> Listing:
        edges = [(Level.SMOKE, edge) for edge in self.operation.edges(subject.tiling)]
        edges += ((Level.NIGHTLY, edge) for edge in self.operation.inner_edges(subject.tiling))
        fixed, splitting = settings | options, splitting_of(subject)
        # A sweep's expectations hold only under its own options.
        if fixed.keys().isdisjoint(splitting.varies):
            edges += splitting.sweep(subject, self.operation)
        made = [
            Case(
                subject,
                replace(edge.problem, **settings),
                replace(edge.options, **options),
                edge.expect,
                max(level, self.level),
            )
            for level, edge in edges
            # One that is refused for a setting might not be under the entry's own.
            if edge.expect is not Expect.REFUSE
            or settings.keys().isdisjoint(edge.problem.changed_settings)
        ]
        # If no edge is possible, the first one's why_unsupported is the error.
        possible = [case for case in made if not why_unsupported(case)] or made
        cases: list[AnyCase | Search] = list(map(_valid, possible))
        cases += workloads(subject, self.operation, self.level, settings, options)
        for kind in splitting.spaces:
            space = kind(self.operation, settings, options, choices)
            cases.append(Case(subject, space, level=max(self.level, Level.STANDARD)))
        chosen = "".join(f" with {key} = {value}" for key, value in fixed.items())
        return f"{subject.id}/edges{chosen}", cases

    def _huge(self, subject: Subject, settings: Choices, options: Choices) -> Listing:
        if fixed := sorted((settings | options).keys() - {"alpha", "beta"}):
            raise BadInput(f'"huge" sets its own `{fixed[0]}`; give it an entry of its own')
        if not (edge := self.operation.huge(subject.tiling)):
            raise BadInput(f'{self.operation.operation} has no "huge" shape')
        case = Case(
            subject, replace(edge.problem, **settings), edge.options, edge.expect, self.level
        )
        return case.id, [_valid(case)]

    def _shape(
        self, subject: Subject, shape: str, expect: Expect, settings: Choices, options: Choices
    ) -> Listing:
        (key,) = (key for key, meaning in _SHAPE_KEYS.items() if meaning is expect)
        with within(key + ' (besides "edges" and "huge")' * (expect is Expect.ACCEPT)):
            problem = self.operation.parse(shape, **settings)
        timed = expect is not Expect.REFUSE and not problem.is_empty
        case = Case(subject, problem, Options(**options), expect, self.level, timed=timed)
        return case.id, [_valid(case)]


def _axes(table: Mapping[str, Any], readers: Mapping[str, Reader]) -> Axes:
    axes = {}
    for key, read in readers.items():
        if key in table:
            with within(key):
                axes[key] = [read(value) for value in values.as_list(table[key])]
    return axes


def _product(axes: Axes) -> Iterator[Choices]:
    return (dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values()))


def _is_edges(shape: str) -> bool:
    return shape.lower() == "edges"


def _valid(case: AnyCase) -> AnyCase:
    problem = case.problem
    if reason := why_unsupported(case):
        raise BadInput(f"{problem.id}{case.options.id}: {reason}")
    if not case.options.period and problem.excess:
        raise BadInput(problem.excess)
    if isinstance(problem, Product) and cast(Multiplier, case.subject).contract.epilogue.is_integer:
        for name, value in (("alpha", problem.alpha), ("beta", problem.beta)):
            nearest = max(-_MAX_INTEGER_SCALAR, min(round(value), _MAX_INTEGER_SCALAR))
            if value != nearest:
                raise BadInput(
                    f"an s32 output takes a whole {name} up to {_MAX_INTEGER_SCALAR} in size,"
                    f" and not {value:g}; the nearest valid value is {nearest}"
                )
    return case
