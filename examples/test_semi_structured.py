"""torch's semi-structured tensors, which use cuSPARSELt, as a sparse candidate.

pytest examples/test_semi_structured.py --cutlass-faults=examples/semi_structured_faults.toml
"""

import torch

from pytest_cutlass import candidate

LIMITS = {"multiple_of": {"m": 16, "n": 8, "k": 16}, "contiguous": True}


@candidate("sparse_gemm", a="f16", d="f16", **LIMITS)
@candidate("sparse_gemm", a="bf16", d="bf16", **LIMITS)
def semi_structured(a, b):
    return torch.mm(torch.sparse.to_sparse_semi_structured(a), b)
