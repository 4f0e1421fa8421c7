"""torch's CPU product, group by group."""

from typing import Any

from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm


class TorchGroups(TorchGemm):
    def product(self, problem: Any, a: Tensor, b: Tensor) -> Tensor:
        return torch.cat(
            [a[:, span] @ each for span, each in zip(problem.spans, b, strict=True)], 1
        )
