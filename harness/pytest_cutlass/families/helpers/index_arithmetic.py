"""CUTLASS's index arithmetic around 2³¹ and 2³², against Python's integers. Needs no GPU.

A helper is asked only what its parameters can take and its result can hold.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from pytest_cutlass.core.cases import StandaloneCase
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.families.helpers.library import calculate

_INT_END = 2**31
_SIZES = 2**20, 2**30, 2**31, 2**32, 2**33
_WHOLE_ATOMS = 256  # no sparse or scale layout pads a multiple of it
_INTERLEAVE = 32

Helper = Callable[[Sequence[int]], Sequence[int]]


class Query(NamedTuple):
    arguments: tuple[int, ...]
    answers: Mapping[str, int]
    """By name, in the order in which `index.cuh` gives them."""
    size: int
    """The count of elements, or the like. Below 2³¹ the query is small."""


def check_index(helper: str, case: StandaloneCase) -> list[Verdict]:
    ask = partial(calculate, case.subject.binary, helper)
    with watched(Check.INDEX):
        return judge_index(case.id, SWEEPS[helper](), ask)


def judge_index(id: str, queries: Iterable[Query], ask: Helper) -> list[Verdict]:
    """Small and large queries have a verdict each, so that a known overflow hides nothing else."""
    ordered = sorted(queries, key=lambda each: each.size)
    bands = itertools.groupby(ordered, lambda each: "small" if each.size < _INT_END else "large")
    return [_judge(f"{id}-{name}", list(band), ask) for name, band in bands]


def _judge(id: str, queries: Sequence[Query], ask: Helper) -> Verdict:
    wrong = [
        (arguments, name, found, right)
        for arguments, answers, _ in queries
        for (name, right), found in zip(answers.items(), ask(arguments), strict=True)
        if found != right
    ]
    if not wrong:
        return Verdict(id, Check.INDEX, Outcome.PASSED)
    first, last = (
        f"{name} of {arguments} = {found:,}, expected {right:,}"
        for arguments, name, found, right in (wrong[0], wrong[-1])
    )
    count = sum(len(each.answers) for each in queries)
    wraps = all((found - right) % 2**32 == 0 for *_, found, right in wrong)
    likely = "a 32-bit product wraps: every error is a multiple of 2^32" if wraps else ""
    finding = Finding(f"{len(wrong):,} of {count:,} answers wrong", first=first, likely=likely)
    return Verdict.of(id, Check.INDEX, finding.noting("last", last))


def _shapes(rank: int, step: int) -> list[tuple[int, ...]]:
    """Shapes just under, at and just over each size. The outer extents are multiples of `step`."""
    middle = (2, 4, 8)[: rank - 2]
    shapes = {
        (first, *middle, size // (first * math.prod(middle)) + beside)
        for size, first in itertools.product(_SIZES, (2**8, 2**15, 2**16, 2**25))
        for beside in (-step, 0, step)
    }
    shapes |= {shape[::-1] for shape in shapes}
    return sorted(it for it in shapes if min(it) > 0 and it[0] % step == it[-1] % step == 0)


def _packed_strides(row_major: bool, is_grouped: bool) -> Iterator[Query]:
    # The stride of a single batch may be anything.
    for (rows, columns), batches in itertools.product(_shapes(2, 1), (2, 3)):
        strides = (columns, 1) if row_major else (1, rows)
        answers = dict(zip(("row stride", "column stride"), strides, strict=True))
        answers["batch stride"] = 0 if is_grouped else rows * columns
        yield Query((rows, columns, batches), answers, rows * columns)


def _conv_strides(rank: int) -> Iterator[Query]:
    for shape in _shapes(rank, 1):
        # CuTe lists the modes of a tensor from the innermost.
        *inner, outer = (math.prod(shape[axis:]) for axis in range(rank - 1, 0, -1))
        roles = {
            "fprop's x": (*inner, outer, 1),
            "fprop's w": (outer, 1, *inner),
            "fprop's y": (inner[0], 1, 0),
            "dgrad's w": (1, outer, *inner),
            "wgrad's x": (1, *inner, outer),
            "wgrad's dy": (1, inner[0]),
            "wgrad's flat dw": (outer, 1, 0),
            "wgrad's dw": (outer, 1, *inner, 0),
            "wgrad's transposed dw": (1, *inner, outer, 0),
        }
        answers = {
            f"stride {mode} in {role}": stride
            for role, strides in roles.items()
            for mode, stride in enumerate(strides)
        }
        yield Query(shape, answers, math.prod(shape))


def _last_batch(vector: int = 1, stride_end: int = 2**63) -> Iterator[Query]:
    """Queries for a layout, in any order, with no gaps and a place for each `vector` elements."""
    for (rows, depth), batches in itertools.product(_shapes(2, _WHOLE_ATOMS), (1, 2, 3)):
        if (places := rows * depth // vector) < stride_end:
            answers = {"last batch": (batches - 1) * places, "last place": batches * places - 1}
            yield Query((rows, depth, batches), answers, rows * depth)


_LAYOUTS = {
    "row_major": ("rc", "rc"),
    "column_major": ("rc", "cr"),
    "pitch_linear": ("cs", "sc"),
    "contiguous": ("rc", "cr"),
    "row_interleaved": ("rc", "Rcr"),
    "column_interleaved": ("rc", "Crc"),
    "affine": ("rc", "rc"),
    "affine_row_major": ("rc", "rc"),
    "affine_column_major": ("rc", "cr"),
    "nhwc": ("nhwc", "nhwc"),
    "nchw": ("nhwc", "nchw"),
    "ncxhwx": ("nhwc", "nChwc"),
    "cxrskx": ("nhwc", "Chwnc"),
    "ndhwc": ("ndhwc", "ndhwc"),
}
"""The axes of a coordinate, and their order in memory. A capital counts whole interleaves."""


def _offset(axes: str, order: str, shape: Sequence[int], place: Sequence[int]) -> int:
    offset = 0
    for letter in order:
        extent, index = (each[axes.index(letter.lower())] for each in (shape, place))
        if letter.isupper():
            extent, index = extent // _INTERLEAVE, index // _INTERLEAVE
        elif letter.upper() in order:
            extent, index = _INTERLEAVE, index % _INTERLEAVE
        offset = offset * extent + index
    return offset


def _capacities(axes: str, order: str) -> Iterator[Query]:
    is_interleaved = not order.islower()
    for shape in _shapes(len(axes), _INTERLEAVE if is_interleaved else 1):
        size = math.prod(shape)
        slices = shape[axes.index(order[0].lower())] // (_INTERLEAVE if order[0].isupper() else 1)
        if size // slices < _INT_END:  # strides are ints
            yield Query(shape, {"capacity": size}, size)


def _offsets(axes: str, order: str) -> Iterator[Query]:
    for shape, _, size in _capacities(axes, order):
        for corner in itertools.product(*({0, extent - 1} for extent in shape)):
            yield Query((*shape, *corner), {"offset": _offset(axes, order, shape, corner)}, size)


def _divisions(dividend_end: int, divisor_end: int) -> list[tuple[int, int]]:
    """Beside the powers of two, and beside the multiples of the divisor that lie nearest."""
    edges = {2**power + beside for power in (1, 7, 16, 30, 31, 32, 62) for beside in (-1, 0, 1)}
    return sorted(
        {
            (dividend, divisor)
            for edge, divisor in itertools.product(edges, edges | {7, 641, 1_000_003})
            for dividend in (edge, edge - edge % divisor, edge - edge % divisor - 1)
            if 0 <= dividend < dividend_end and divisor < divisor_end
        }
    )


def _divmods(dividend_end: int, result_end: int, *more: str) -> Iterator[Query]:
    for dividend, divisor in _divisions(dividend_end, result_end):
        quotient, remainder = divmod(dividend, divisor)
        if quotient < result_end:
            answers = {"quotient": quotient, "remainder": remainder} | dict.fromkeys(more, quotient)
            yield Query((dividend, divisor), answers, dividend)


def _ceilings(is_rounding: bool) -> Iterator[Query]:
    for dividend, divisor in _divisions(_INT_END, _INT_END):
        if (result := -(-dividend // divisor) * (divisor if is_rounding else 1)) < _INT_END:
            yield Query((dividend, divisor), {"result": result}, dividend + divisor - 1)


SWEEPS: Mapping[str, Callable[[], Iterable[Query]]] = {
    **{
        f"packed_stride-{major}_{kind}": partial(_packed_strides, major == "t", kind == "grouped")
        for kind, major in itertools.product(("int32", "int64", "grouped"), "tn")
    },
    **{f"conv_strides-{rank}d": partial(_conv_strides, rank + 2) for rank in (1, 2, 3)},
    **{f"sparse_values-{it}_{major}": _last_batch for it in ("sm90", "sm1xx") for major in "tn"},
    **{f"sparse_metadata-{config}": _last_batch for config in ("sm90", "sm1xx")},
    **{
        f"scales-{operand}_{vector}": partial(_last_batch, vector, stride_end=_INT_END)
        for operand, vector in itertools.product("ab", (16, 32))
    },
    **{f"offset-{name}": partial(_offsets, *layout) for name, layout in _LAYOUTS.items()},
    **{f"capacity-{name}": partial(_capacities, *layout) for name, layout in _LAYOUTS.items()},
    "divmod-int32": partial(_divmods, _INT_END, _INT_END),
    "divmod-int64": partial(_divmods, 2**63, _INT_END),
    "divmod-uint64": partial(_divmods, 2**63, 2**63, "quotient by the multiplier"),
    "ceil_div": partial(_ceilings, False),
    "round_up": partial(_ceilings, True),
}
