"""How each generation's tensor cores add, by the operands' width. docs/tolerances.md has more."""

from pytest_cutlass.numerics.bounds import Accumulator
from pytest_cutlass.numerics.formats import F32


def _truncating(block: int, aligned_bits: int, kept_bits: int = 23, **more: int) -> Accumulator:
    return Accumulator(F32, block, aligned_bits, kept_bits, **more)


# Ampere's bounds are wider than its successors', so they hold wherever sm80 code runs.
AMPERE_16, AMPERE_32 = (_truncating(block, 24, least_exponent=-132) for block in (8, 4))
ADA_8 = _truncating(16, 13, 13, least_exponent=-132)
HOPPER_16, HOPPER_32 = _truncating(16, 25), _truncating(8, 25)  # Blackwell's as well
HOPPER_8, BLACKWELL_8 = _truncating(32, 13, 13), _truncating(32, 25)
BLACKWELL_4 = Accumulator(F32, block=64, aligned_bits=35, kept_bits=23, presummed=16)
