"""Our formats and layouts by CUTLASS's names for them, for reading a kernel that is not ours."""

from pytest_cutlass.numerics.formats import FORMATS
from pytest_cutlass.numerics.types import BLOCK_SCALED

LAYOUTS = {"RowMajor": "t", "ColumnMajor": "n"}
PLAIN_TYPES = {each.name: each for each in FORMATS if not each.scale}
SCALED_TYPES = {(x.element.name, str(x.scale), x.scale_vector): x for x in BLOCK_SCALED}
ERASED_TYPES = {"f8": ("e4m3", "e5m2"), "f6": ("e3m2", "e2m3"), "f4": ("e2m1", "e2m1")}
"""What a kernel is given if it is told its operands' types as it runs."""
