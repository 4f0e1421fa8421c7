"""The record of `grouped_gemm`."""

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.families.grouped import kernel
from pytest_cutlass.families.grouped.candidate import SIGNATURE
from pytest_cutlass.families.grouped.peer import grouped_peers
from pytest_cutlass.families.grouped.problem import GroupedGemm
from pytest_cutlass.families.operation import Operation

OPERATIONS = (
    Operation(
        problem=GroupedGemm,
        keys=kernel.GroupedKeys,
        make=kernel.configure_grouped,
        oracle=product_oracle(grouped_peers),
        signature=SIGNATURE,
        sweep=kernel.sweep,
        generators=kernel.GENERATORS,
    ),
)
