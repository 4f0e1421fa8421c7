"""An fp8 matrix product with a scale for each row of x and each column of y."""

import torch
from torch import Tensor

from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.numerics.formats import BF16, E4M3, E5M2, F16, F32
from pytest_cutlass.ops.arguments import listed, plain
from pytest_cutlass.ops.kernels import Loaded, target_for
from pytest_cutlass.ops.matrices import ALIGNMENT, aligned, check_extents, pointer
from pytest_cutlass.ops.rowwise_kernel import ROWWISE, fastest

_OPERANDS = {torch.float8_e4m3fn: E4M3, torch.float8_e5m2: E5M2}
_OUTPUTS = {torch.bfloat16: BF16, torch.float16: F16, torch.float32: F32}
_LARGE_BYTES = 2**26  # of the operands


def scaled_matmul(
    x: Tensor,
    y: Tensor,
    scale_x: Tensor,
    scale_y: Tensor,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    fast_accum: bool = False,
) -> Tensor:
    """`(x @ y) * scale_y * scale_x`, contiguous, with no gradient.

    On Hopper the scales are applied in the epilogue of a kernel that is compiled on its first use.
    On any other device, torch computes the same in float32.

    Args:
        x: [M, K], in float8_e4m3fn or float8_e5m2. It is copied unless it is row-major.
        y: [K, N], in either type. It is copied unless it is column-major, as `weights.T` is.
        scale_x: float32, [M] or [M, 1].
        scale_y: float32, [N] or [1, N].
        out_dtype: bfloat16, float16 or float32.
        fast_accum: Leave the sums in the tensor cores' 14 bits, and never move them into fp32.
    """
    x, y, scale_x, scale_y = map(plain, (x, y, scale_x, scale_y))
    _check(x, y, scale_x, scale_y, out_dtype)
    (m, k), n = x.shape, y.shape[1]
    scale_x, scale_y = scale_x.reshape(m, 1).contiguous(), scale_y.reshape(n).contiguous()
    if not (target := target_for(ROWWISE, x.device)) or not m * n * k:
        return (x.float() @ y.float() * scale_y * scale_x).to(out_dtype)
    formats = _OPERANDS[x.dtype], _OPERANDS[y.dtype], _OUTPUTS[out_dtype]
    mma, description = fastest(target, *formats, bool(fast_accum), (m + n) * k > _LARGE_BYTES)
    kernel = Loaded.build(x.device, description)
    d = torch.empty(m, n, dtype=out_dtype, device=x.device)
    x, y = aligned(x), aligned(y.mT).mT
    scales = None, scale_x.data_ptr(), scale_y.data_ptr()
    interval = mma.promotion_interval
    kernel.run(GemmCall(*map(pointer, (x, y, d, d)), *scales, 1, 0, m, n, k, 1, interval))
    return d


def _check(x: Tensor, y: Tensor, scale_x: Tensor, scale_y: Tensor, out_dtype: torch.dtype) -> None:
    for names, found, valid in (
        ("x and y", [x.dtype, y.dtype], _OPERANDS),
        ("the scales", [scale_x.dtype, scale_y.dtype], [torch.float32]),
        ("`out_dtype`", [out_dtype], _OUTPUTS),
    ):
        if not all(each in valid for each in found):
            raise TypeError(f"{names} must be among {listed(valid)}: got {listed(found)}")
    if len(devices := {str(each.device) for each in (x, y, scale_x, scale_y)}) > 1:
        raise ValueError(f"the tensors must share a device: got {' and '.join(sorted(devices))}")
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != len(y):
        raise ValueError(f"x must be [M, K] and y [K, N]: got {[*x.shape]} and {[*y.shape]}")
    (m, k), n = x.shape, y.shape[1]
    check_extents(m, n, k)
    if k % ALIGNMENT or n * out_dtype.itemsize % ALIGNMENT:
        multiple = ALIGNMENT // out_dtype.itemsize
        raise ValueError(
            f"K must be a multiple of {ALIGNMENT} and N of {multiple}, and they are {k} and {n}"
        )
    for name, scale, shape in ("scale_x", scale_x, [m, 1]), ("scale_y", scale_y, [1, n]):
        if [*scale.shape] not in (shape, flat := [shape[0] * shape[1]]):
            raise ValueError(f"`{name}` must be {flat} or {shape}, and is {[*scale.shape]}")
