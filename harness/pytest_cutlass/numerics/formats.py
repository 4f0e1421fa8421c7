"""Number formats. Values of every format are held as float64, which represents them exactly."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.deferred import ml_dtypes

if TYPE_CHECKING:
    from pytest_cutlass.numerics.loops import Grid

Values = NDArray[np.float64]
Bytes = NDArray[np.uint8]
Codes = NDArray[np.unsignedinteger[Any]]
"""The bits of each element. An element narrower than a byte still has a byte of its own."""

_MANY_VALUES = 2**12
_EXPONENT_MASK = np.uint64(0x7FF << 52)
WHOLE = 2**31
"""As a side of a block: all of that extent shares one scale, even if it is empty."""


def binade(values: Values) -> Values:
    """The largest power of two that is not above each magnitude."""
    return (values.view(np.uint64) & _EXPONENT_MASK).view(np.float64)


@cache
def _limits(dtype_name: str) -> Any:
    info = ml_dtypes.iinfo if "int" in dtype_name else ml_dtypes.finfo
    return info(np.dtype(dtype_name))


@cache
def _by_code(dtype: np.dtype[Any]) -> Values:
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        return codes.view(dtype).astype(np.float64)


@dataclass(frozen=True, repr=False)
class Format:
    name: str
    dtype_name: str
    """The dtype of one unpacked element, as NumPy and torch name it."""
    bits: int
    spellings: tuple[str, ...] = ()
    saturates: bool = False
    """Overflow gives the largest finite value and not an infinity."""
    rounds_up: bool = False
    """It has no zero and no sign, and a conversion never makes a value smaller."""
    input_error: float = 0.0
    """The relative error with which a multiplier may read an element."""
    scale: "Format | None" = None
    scale_vector: int = 0
    """How many elements of a line share one scale."""
    scale_lines: int = 1
    """How many lines share their scales."""
    zero: "Format | None" = None
    """The type of its zero points, of which it has one for each scale."""

    def __repr__(self) -> str:
        return self.name

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype_name

    @property
    def is_unsigned(self) -> bool:
        return self.dtype_name.startswith("uint")

    @property
    def element(self) -> "Format":
        """The same format without its scales."""
        if self.scale is None:
            return self
        alike = [it for it in FORMATS if it.dtype_name == self.dtype_name and not it.scale]
        return next((each for each in alike if each.name == self.name), alike[0])

    @property
    def is_block_scaled(self) -> bool:
        """It has its scales by definition, as NVFP4 does. Any other may be given some."""
        return self.scale is not None and self.name != self.element.name

    @property
    def is_paired(self) -> bool:
        """Block-scaled FP4 or int4, whose sparsity keeps or drops two elements at a time."""
        return self.bits == 4 and (self.is_block_scaled or self.is_integer)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._info.dtype
        return dtype

    @property
    def codes_dtype(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.dtype.itemsize}")

    def codes(self, values: NDArray[Any]) -> Codes:
        """Of representable values. A cast to a narrow float is slow, so many take our own loop."""
        if values.dtype == np.float64:
            is_narrow = self.bits <= 16 and not (self.is_integer or self.rounds_up)
            if is_narrow and values.size >= _MANY_VALUES:
                return self._many_codes(values)
            if self.dtype.type.__module__ == "ml_dtypes":
                values = values.astype(np.float32)  # which it converts more quickly
        return values.astype(self.dtype, copy=False).view(self.codes_dtype)

    def values(self, codes: Codes) -> Values:
        """The inverse of `codes`."""
        if self.bits <= 16 and codes.size >= _MANY_VALUES:
            from pytest_cutlass.numerics.loops import converted, look_up

            return converted(look_up, codes, np.float64, _by_code(self.dtype))[0]
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return codes.view(self.dtype).astype(np.float64)

    def _many_codes(self, values: Values) -> Codes:
        from pytest_cutlass.numerics.loops import converted, encode_floats

        specials = self.codes(np.array([np.inf, np.nan])).tolist()
        form = self.bits, self._info.nmant, self._info.minexp, *specials
        return converted(encode_floats, values, self.codes_dtype, form)[0]

    @property
    def _info(self) -> Any:
        return _limits(self.dtype_name)

    @property
    def largest(self) -> float:
        return float(self._info.max)

    @property
    def lowest(self) -> float:
        return float(self._info.min)

    @property
    def least_normal(self) -> float:
        return 0.0 if self.is_integer else float(self._info.smallest_normal)

    @property
    def roundoff(self) -> float:
        """The largest relative error of rounding a normal value to nearest."""
        return 0.0 if self.is_integer else 2.0 ** -(self._info.nmant + 1)

    @property
    def largest_count(self) -> float:
        """Every integer up to this one is representable."""
        return self.largest if self.is_integer else min(self.largest, 1 / self.roundoff)

    @property
    def precision(self) -> int:
        """The significant bits that a multiplier must read."""
        if self.is_integer:
            return self.top_exponent
        return round(-math.log2(self.input_error / 2 or self.roundoff))

    @property
    def top_exponent(self) -> int:
        """Every finite magnitude is at most 2 to this power."""
        return int(self.largest).bit_length() if self.is_integer else int(self._info.maxexp)

    @property
    def non_finite(self) -> Values:
        """Whichever of NaN, Inf and -Inf the format can represent."""
        values = np.array([] if self.is_integer else [np.nan, np.inf, -np.inf])
        stored = values.astype(self.dtype).astype(np.float64)
        return np.asarray(values[np.isclose(values, stored, equal_nan=True)])

    @property
    def by_code(self) -> Values:
        """The value of each code, for a format of up to 16 bits."""
        return _by_code(self.dtype)[: 2**self.bits].copy()

    def spacing(self, values: Values) -> Values:
        """The distance between the representable numbers on either side of each value."""
        if self.is_integer:
            return np.ones_like(values)
        spacing = binade(values)
        spacing.clip(self.least_normal, 2.0 ** (self.top_exponent - 1), out=spacing)
        spacing *= 2 * self.roundoff
        return spacing

    def read_spacing(self, values: Values) -> Values:
        """Like `spacing`, in the bits that a multiplier must read."""
        unread = self.input_error / (2 * self.roundoff) if self.input_error else 1
        return self.spacing(values) * unread

    def round(self, values: Values) -> Values:
        """Round once, to nearest with ties to even. (A cast through float32 rounds twice.)"""
        if self.dtype_name in ("float32", "float64"):
            with np.errstate(over="ignore"):
                return values.astype(self.dtype).astype(np.float64)
        if self.rounds_up:
            spacing = self.spacing(values)
            return np.clip(np.ceil(values / spacing) * spacing, self.least_normal, self.largest)
        from pytest_cutlass.numerics.loops import converted, round_all

        return converted(round_all, values, np.float64, self.grid)[0]

    @property
    def grid(self) -> "Grid":
        from pytest_cutlass.numerics.loops import Grid

        ends = self.lowest, self.largest
        if self.is_integer:
            return Grid(1.0, 1.0, 1.0, *ends, *ends)
        binades = self.least_normal, 2.0 ** (self.top_exponent - 1)
        beyond = ends if self.saturates else (-math.inf, math.inf)
        return Grid(*binades, 2 * self.roundoff, *ends, *beyond)


F64 = Format("f64", "float64", 64, ("fp64", "float64", "double"))
F32 = Format("f32", "float32", 32, ("fp32", "float32", "float"))
# Stored as float32. Kernels round or truncate to 10 fraction bits; truncation errs more.
TF32 = Format("tf32", "float32", 32, ("tfloat32",), input_error=2.0**-10)
F16 = Format("f16", "float16", 16, ("fp16", "float16", "half"))
BF16 = Format("bf16", "bfloat16", 16, ("bfloat16",))
_E4M3_SPELLINGS = "e4m3fn", "fp8_e4m3", "f8e4m3", "float8_e4m3", "float8_e4m3fn", "float_e4m3"
_E5M2_SPELLINGS = "fp8_e5m2", "f8e5m2", "float8_e5m2", "float_e5m2"
E4M3 = Format("e4m3", "float8_e4m3fn", 8, _E4M3_SPELLINGS, saturates=True)
E5M2 = Format("e5m2", "float8_e5m2", 8, _E5M2_SPELLINGS, saturates=True)
E3M2 = Format("e3m2", "float6_e3m2fn", 6, ("fp6_e3m2", "float6_e3m2fn"), saturates=True)
E2M3 = Format("e2m3", "float6_e2m3fn", 6, ("fp6_e2m3", "float6_e2m3fn"), saturates=True)
E2M1 = Format(
    "e2m1", "float4_e2m1fn", 4, ("fp4_e2m1", "float4_e2m1fn", "float4_e2m1fn_x2"), saturates=True
)
S32 = Format("s32", "int32", 32, ("i32", "int32"))
S8 = Format("s8", "int8", 8, ("i8", "int8"))
U8 = Format("u8", "uint8", 8, ("uint8",))
S4 = Format("s4", "int4", 4, ("i4", "int4"))
U4 = Format("u4", "uint4", 4, ("uint4",))
UE4M3 = Format("ue4m3", "float8_e4m3fn", 8, saturates=True)
UE8M0 = Format("ue8m0", "float8_e8m0fnu", 8, saturates=True, rounds_up=True)


def by_spelling(*formats: Format) -> dict[str, Format]:
    return {name: each for each in formats for name in (each.name, *each.spellings)}


def _scaled(element: Format, scale: Format, vector: int, name: str, *spellings: str) -> Format:
    return replace(element, name=name, spellings=spellings, scale=scale, scale_vector=vector)


NVFP4 = _scaled(E2M1, UE4M3, 16, "nvfp4", "nvf4", "nv_float4")
MXFP4 = _scaled(E2M1, UE8M0, 32, "mxfp4", "mxf4", "mx_float4")
MXFP6_E2M3 = _scaled(E2M3, UE8M0, 32, "mxfp6_e2m3", "mx_e2m3")
MXFP6_E3M2 = _scaled(E3M2, UE8M0, 32, "mxfp6_e3m2", "mx_e3m2")
MXFP8_E4M3 = _scaled(E4M3, UE8M0, 32, "mxfp8", "mxfp8_e4m3", "mx_e4m3", "mxf8")
MXFP8_E5M2 = _scaled(E5M2, UE8M0, 32, "mxfp8_e5m2", "mx_e5m2")

FP8 = (E4M3, E5M2)
MX = (MXFP4, MXFP6_E2M3, MXFP6_E3M2, MXFP8_E4M3, MXFP8_E5M2)
BLOCK_SCALED = (NVFP4, *MX)
FORMATS = (F16, BF16, TF32, F32, F64, *FP8, E3M2, E2M3, E2M1, S8, U8, S4, U4, S32, *BLOCK_SCALED)
"""The formats that a registry can name."""
