"""A blockwise kernel, as the keys `scale_a` and `scale_b` choose one."""

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import within
from pytest_cutlass.emit.configure import MmaKeys
from pytest_cutlass.families.blockscaled.blockwise import BlockwiseKeys, configure_blockwise
from pytest_cutlass.families.gemm.keys import ScaleKeys
from pytest_cutlass.numerics.formats import F32, WHOLE
from pytest_cutlass.subjects.mma import MmaKernel


def blockwise_by_scales(keys: ScaleKeys) -> MmaKernel:
    """Raises `BadInput` with the nearest choice that works."""
    a, b = keys.block("a"), keys.block("b")
    if not (a and b and a[1] == b[1] != WHOLE):
        raise BadInput(
            "a blockwise kernel scales both operands by the same stretch of K,"
            ' as in scale_a = "1x128" and scale_b = "128x128"'
        )
    pick("a blockwise kernel", "scale_type", keys.scale_type, [F32])
    shared = {name: getattr(keys, name) for name in MmaKeys.__struct_fields__}
    with within("`scale_a` and `scale_b` are the `scale_block` of a blockwise kernel"):
        return configure_blockwise(BlockwiseKeys(**shared, scale_block=MNK(a[0], b[0], a[1])))
