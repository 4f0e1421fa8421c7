"""torch's products as candidates.

pytest examples/test_torch_gemm.py
"""

import torch

from pytest_cutlass import candidate


@candidate("gemm", a="bf16", b="bf16", d="bf16", device="cpu")
def on_the_cpu(a, b, c, alpha, beta):
    return torch.addmm(c.float(), a.float(), b.float(), alpha=alpha, beta=beta).bfloat16()


@candidate("gemm", a="f16", d="f32", multiple_of={"k": 8}, shapes=["edges", "16x128256x4096"])
def cublas_into_f32(a, b):
    return torch.mm(a, b, out_dtype=torch.float32)


@candidate("gemm", a=["f16", "bf16"], d="a", layout="any", deterministic=True, capturable=True)
def cublas(a, b, d):
    # By default cuBLAS may keep the parts of a split K in 16 bits, which fails.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.mm(a, b, out=d)
