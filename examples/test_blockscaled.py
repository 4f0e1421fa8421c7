"""A block-scaled product in plain torch as a candidate.

pytest examples/test_blockscaled.py
"""

from pytest_cutlass import candidate, ops


@candidate("blockscaled_gemm", a="nvfp4", d="bf16", scale_layout="swizzled", device="cpu")
def decodes_first(a, b, scale_a, scale_b, alpha):
    def decoded(values, swizzled):
        scales = ops.unswizzle_scales(swizzled, len(values), values.shape[1] // 8)
        return ops.dequantize(ops.Quantized(values, scales))

    return (alpha * (decoded(a, scale_a) @ decoded(b, scale_b).T)).bfloat16()
