"""The record of `grouped_gemm`."""

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.core.terms import Target
from pytest_cutlass.families.grouped import kernel
from pytest_cutlass.families.grouped.candidate import SIGNATURE, refuse_blocks_of_rows
from pytest_cutlass.families.grouped.peer import grouped_peers
from pytest_cutlass.families.grouped.problem import GroupedGemm
from pytest_cutlass.families.grouped.routing import ROUTING
from pytest_cutlass.families.grouped.torch_cpu import TorchGroups
from pytest_cutlass.families.operation import Operation
from pytest_cutlass.subjects.subject import Subject


def _make(keys: kernel.GroupedKeys) -> Subject:
    if keys.arch is Target.CPU:
        subject = TorchGroups.configure(keys, GroupedGemm)
        refuse_blocks_of_rows(subject.contract)
        return subject
    return kernel.configure_grouped(keys)


OPERATIONS = (
    Operation(
        problem=GroupedGemm,
        keys=kernel.GroupedKeys,
        make=_make,
        oracle=product_oracle(grouped_peers),
        signature=SIGNATURE,
        checkers=(ROUTING,),
        sweep=kernel.sweep,
        generators=kernel.GENERATORS,
    ),
)
