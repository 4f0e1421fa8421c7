"""A matrix product that pads and transforms its second operand on the way."""

import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.core.terms import Target
from pytest_cutlass.numerics.formats import BF16, F16, TF32
from pytest_cutlass.numerics.transforms import Transform
from pytest_cutlass.ops.arguments import listed, named, plain
from pytest_cutlass.ops.fused_kernel import (
    COLUMNS,
    FUSED,
    SHORT,
    TALL,
    FusedCall,
    Pad,
    Padded,
    Strategy,
    fused_kernel,
)
from pytest_cutlass.ops.kernels import Loaded, describe, target_for
from pytest_cutlass.ops.matrices import ALIGNMENT, aligned, check_extents, pointer
from pytest_cutlass.ops.precision import narrows_products

_FORMATS = {torch.float16: F16, torch.bfloat16: BF16, torch.float32: TF32}
_TRANSFORMS = {each.value: each for each in Transform}
_STRATEGIES = {"auto": None, **{each.value: each for each in Strategy}}
_MANY_ROWS = 8192  # of x


def fused_matmul(
    x: Tensor,
    y: Tensor,
    pad: int | Sequence[int] = 0,
    border: float = 0.0,
    transform: str | None = None,
    *,
    strategy: str = "auto",
) -> Tensor:
    """`x @ F.pad(transform(y), pad, value=border)`, contiguous and differentiable.

    The transform comes first, so the border is not transformed. Both are rounded to the operands'
    type, and the sums are fp32. On Hopper, each kernel is compiled on its first use. On any other
    device, torch takes the two steps.

    Args:
        x: [..., K], in float16, bfloat16 or float32.
        y: [K - top - bottom, N - left - right], of the same type.
        pad: One number for every side; (left, right); or (left, right, top, bottom).
        border: What the padding holds.
        transform: "exp", "relu" or "sigmoid".
        strategy: "fused" makes no copy of y, and needs Hopper and a y whose rows are contiguous.
            "staged" makes the padded copy first. On Hopper, both multiply float32 as TF32. "auto"
            takes the faster, or torch's two steps if torch's matmul setting forbids TF32.
    """
    problem = _problem(plain(x), plain(y), pad, border, transform)
    chosen = named("strategy", strategy, _STRATEGIES)
    target, has_rows = target_for(FUSED, x.device), y.stride(1) == 1 or y.shape[1] < 2
    if chosen is Strategy.FUSED and not target:
        raise ValueError(f'strategy="fused" needs a Hopper GPU, and {x.device} is none; use "auto"')
    if chosen is Strategy.FUSED and not has_rows and y.numel():
        raise ValueError(
            f'strategy="fused" needs the rows of y contiguous, and its strides are {y.stride()};'
            ' use "auto"'
        )
    rows = x.reshape(problem.m, problem.k)
    needs_all_bits = x.dtype == torch.float32 and not narrows_products(x.device)
    if target and all(problem[:3]) and (chosen or not needs_all_bits):
        chosen = chosen or (_faster(problem, x.dtype) if has_rows else Strategy.STAGED)
        d: Tensor = _Product.apply(rows, y, problem, target, chosen)  # type: ignore[no-untyped-call]
    elif x.is_cuda:
        d = rows @ _padded(y, problem)
    else:  # how often torch rounds a narrow product depends on the processor
        d = (rows.float() @ _padded(y, problem).float()).to(x.dtype)
    return d.reshape(*x.shape[:-1], problem.n)


def _faster(problem: Padded, dtype: torch.dtype) -> Strategy:
    """On an H100. Fusing slows a 16-bit product by a share, and the pass costs the same for any M.

    With a ragged N, `staged` has to copy the result too.
    """
    is_staged = dtype.itemsize == 2 and problem.m >= _MANY_ROWS and problem.n * 2 % ALIGNMENT == 0
    return Strategy.STAGED if is_staged else Strategy.FUSED


def _tile_rows(problem: Padded, sm_count: int) -> int:
    """A short tile takes up to half the time of a tall one, for a quarter of its work."""
    across = round_up(ceil_div(problem.n, COLUMNS), 2)
    short, tall = (ceil_div(ceil_div(problem.m, n) * across, sm_count) for n in (SHORT, TALL))
    return SHORT if short < 2 * tall else TALL


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, y: Tensor, problem: Padded, target: Target, how: Strategy
    ) -> Tensor:
        context.save_for_backward(x, y)
        context.problem = problem
        rows = _tile_rows(problem, describe(x.device)[1]) if how is Strategy.FUSED else TALL
        mma, description = fused_kernel(target, _FORMATS[x.dtype], how, rows)
        kernel = Loaded.build(x.device, description)
        x, y = aligned(plain(x)), plain(y)
        d = x.new_empty(problem.m, round_up(problem.n, mma.alignments[3]))
        call = FusedCall.of(problem, pointer(x), pointer(y), pointer(d))
        call.base.n = d.shape[1]  # more border, if need be
        kernel.run(call)
        return d if d.shape[1] == problem.n else d[:, : problem.n].contiguous()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """By torch, which makes the padded copy."""
        (x, y), (of_x, of_y, *_) = context.saved_tensors, context.needs_input_grad
        padded, pull_back, *_ = torch.func.vjp(lambda it: _padded(it, context.problem), y)
        return (
            upstream @ padded.mT if of_x else None,
            pull_back(x.mT @ upstream)[0] if of_y else None,
            *(None, None, None),
        )


def _padded(y: Tensor, problem: Padded) -> Tensor:
    if problem.transform is not Transform.NONE:
        y = getattr(torch, problem.transform)(y)
    if any(problem.pad):
        border = float(torch.tensor(problem.border, dtype=y.dtype, device="cpu"))  # may overflow
        y = torch.nn.functional.pad(y, problem.pad, value=border)
    return y


def _problem(x: Tensor, y: Tensor, pad: Any, border: Any, transform: Any) -> Padded:
    if x.dtype != y.dtype or x.dtype not in _FORMATS:
        raise TypeError(
            f"x and y must both be one of {listed(_FORMATS)}, and are {listed([x.dtype, y.dtype])}"
        )
    if x.device != y.device:
        raise ValueError(f"x is on {x.device} and y on {y.device}; move one of them")
    if x.ndim < 1 or y.ndim != 2:
        raise ValueError(f"x must be [..., K] and y a matrix: got {[*x.shape]} and {[*y.shape]}")
    if not isinstance(border, Real):
        raise TypeError(f"`border` must be a number, and is {border!r}")
    sides = _sides(pad)
    k, n = len(y) + sides.top + sides.bottom, y.shape[1] + sides.left + sides.right
    if x.shape[-1] != k:
        raise ValueError(
            f"x has {x.shape[-1]} columns, and the padded y has {k} rows:"
            f" {len(y)} of its own, {sides.top} above and {sides.bottom} below"
        )
    function = Transform.NONE if transform is None else named("transform", transform, _TRANSFORMS)
    m = x.shape[:-1].numel()
    check_extents(m, n, k)
    return Padded(m, n, k, sides, float(border), function)


def _sides(pad: Any) -> Pad:
    forms = "one whole number, (left, right) or (left, right, top, bottom)"
    try:
        sides = [*map(operator.index, pad if isinstance(pad, Sequence) else [pad] * 4)]
    except TypeError:
        raise TypeError(f"`pad` must be {forms}, and is {pad!r}") from None
    if len(sides) not in (2, 4):
        raise ValueError(f"`pad` must be {forms}, and is {pad!r}")
    if min(sides) < 0:
        raise ValueError(f"`pad` cannot be negative, and is {pad!r}; to crop y, slice it")
    return Pad(*sides)
