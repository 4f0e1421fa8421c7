"""The records of `fused_gemm` and `rowwise_gemm`."""

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.emit.configure import MmaKeys
from pytest_cutlass.families.fused.candidate import FusedCandidate
from pytest_cutlass.families.fused.problem import FusedGemm
from pytest_cutlass.families.fused.rowwise import RowwiseGemm, configure_rowwise
from pytest_cutlass.families.fused.subjects import FusedKeys, configure_fused
from pytest_cutlass.families.gemm.peer import gemm_peers
from pytest_cutlass.families.gemm.sweep import scheduling_sweep
from pytest_cutlass.families.operation import Operation
from pytest_cutlass.families.streamk.partition import PARTITION
from pytest_cutlass.subjects.candidate import Signature

OPERATIONS = (
    Operation(
        problem=FusedGemm,
        keys=FusedKeys,
        make=configure_fused,
        oracle=product_oracle(gemm_peers),
        signature=Signature(FusedCandidate.declared, ("transform",), FusedGemm.settings),
    ),
    Operation(
        problem=RowwiseGemm,
        keys=MmaKeys,
        make=configure_rowwise,
        oracle=product_oracle(gemm_peers),
        checkers=(PARTITION,),
        sweep=scheduling_sweep,
    ),
)
