"""Block scaling on any torch device, with no wait for the device, so that a graph can capture it.

Quotients are taken in float64, where none overflows and none lands on a rounding boundary by
error.
"""

import math
from collections.abc import Iterator
from functools import cache

from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.numerics.formats import F32, UE8M0, Format
from pytest_cutlass.numerics.packing import pack, unpack

_ELEMENTS_AT_ONCE = {"cpu": 2**18}  # fits the cache
_ELEMENTS_AT_ONCE_ELSEWHERE = 2**22  # amortises a kernel launch

_FRACTION_BITS, _BIAS = 52, 1023  # of float64
_UE8M0_BIAS = 127
_UE4M3_NAN, _UE8M0_NAN = 0x7F, 0xFF
_LEAST_FLOAT32 = 2.0**-149
_BEYOND_13_BITS = (1 << _FRACTION_BITS - 12) - 1


def fitting_global_scale(blocks: Tensor, format: Format) -> Tensor:
    """Return the float32 that maps the largest finite magnitude to the top element and scale."""
    assert format.scale
    largest = blocks.new_zeros(())
    for part in _parts(len(blocks), blocks.shape[1], blocks.device):
        largest = largest.maximum(blocks[part].abs().nan_to_num_(0, 0).amax())
    fitting = largest.double() / (format.largest * format.scale.largest)
    return torch.where(largest > 0, fitting.clamp(min=_LEAST_FLOAT32), 1).float()


def quantize(
    blocks: Tensor, format: Format, global_scale: Tensor, is_ocp: bool = False
) -> tuple[Tensor, Tensor]:
    """Quantise [blocks, vector] into packed elements [blocks, bytes] and scale codes [blocks].

    `global_scale` is a float64 on the same device: CUDA would multiply by the reciprocal of a
    number, which breaks ties. The OCP specification's scale is the power of two at or below the
    largest magnitude, over that of the largest element.
    """
    assert format.scale
    count, vector = blocks.shape
    values = blocks.new_empty(count, vector * format.bits // 8, dtype=torch.uint8)
    scales = values.new_empty(count)
    largest = 2.0 ** math.floor(math.log2(format.largest)) if is_ocp else format.largest
    top = global_scale * largest
    divisors = _by_code(format.scale, blocks.device, torch.float64) * global_scale
    divisors.masked_fill_(divisors == 0, 1 / F32.largest)  # as CUTLASS limits its reciprocal
    for part in _parts(count, vector, blocks.device):
        magnitudes = blocks[part].abs().double()
        fitting = magnitudes.amax(1) / top
        scales[part] = encode_scales(_binade(fitting) if is_ocp else fitting, format.scale)
        quotients = magnitudes.div_(divisors.index_select(0, scales[part].int())[:, None])
        codes = encode(quotients.nan_to_num_(0), blocks[part].signbit(), format)
        values[part] = pack(codes, format.bits)
    return values, scales


def dequantize(
    values: Tensor,
    scales: Tensor,
    format: Format,
    global_scale: Tensor | None,
    dtype: "torch.dtype",
) -> Tensor:
    """The inverse of `quantize`, rounded once."""
    assert format.scale
    count, vector = len(values), values.shape[1] * 8 // format.bits
    # float32 holds an element times its scale, or overflows only where `dtype` does.
    exact = torch.float32 if global_scale is None and dtype != torch.float64 else torch.float64
    blocks = values.new_empty(count, vector, dtype=dtype)
    for part in _parts(count, vector, values.device):
        products = decode(unpack(values[part], format.bits), format, exact)
        products *= decode(scales[part], format.scale, exact)[:, None]
        if global_scale is not None:
            products *= global_scale
            if dtype.itemsize < 4:
                _round_to_odd(products)
        blocks[part] = products
    return blocks


def encode(magnitudes: Tensor, is_negative: Tensor | None, format: Format) -> Tensor:
    """Encode float64s without NaN, to nearest even and saturating. Overwrites `magnitudes`."""
    fraction_bits = format.precision - 1
    least = round(math.log2(format.least_normal)) + _BIAS
    bits = magnitudes.clamp_(max=format.largest).view(torch.int64)
    # The addend's last place is the format's spacing, so the addition rounds. Its low bits count
    # the codes of the binades below, so those of the sum are the code.
    addend = (bits >> _FRACTION_BITS).clamp_(min=least)
    addend *= (1 << _FRACTION_BITS) + (1 << fraction_bits)
    addend += (_FRACTION_BITS - fraction_bits << _FRACTION_BITS) - (least << fraction_bits)
    magnitudes += addend.view(torch.float64)
    codes = bits.to(torch.uint8)
    if is_negative is not None:
        codes |= is_negative.view(torch.uint8) << format.bits - 1
    return codes


def encode_scales(scales: Tensor, format: Format) -> Tensor:
    """Encode float64 scales that are not negative. ue8m0 rounds up; both types saturate."""
    if format != UE8M0:
        return encode(scales.nan_to_num(0), None, format).masked_fill_(scales.isnan(), _UE4M3_NAN)
    bits = scales.clamp(format.least_normal, format.largest).view(torch.int64)
    exponents = (bits - 1 >> _FRACTION_BITS) + (1 - _BIAS + _UE8M0_BIAS)
    return exponents.to(torch.uint8).masked_fill_(scales.isnan(), _UE8M0_NAN)


def decode(codes: Tensor, format: Format, dtype: "torch.dtype") -> Tensor:
    table = _by_code(format, codes.device, dtype)
    return table.index_select(0, codes.flatten().int()).view(codes.shape)


def _binade(values: Tensor) -> Tensor:
    """The power of two at or below each float64. NaN stays."""
    powers = (values.view(torch.int64) >> _FRACTION_BITS << _FRACTION_BITS).view(torch.float64)
    return powers.where(~values.isnan(), values)


def _round_to_odd(values: Tensor) -> None:
    """torch narrows float64 through float32. After this, only the second step rounds."""
    bits = values.view(torch.int64)
    bits |= (bits & _BEYOND_13_BITS).add_(_BEYOND_13_BITS)
    bits &= ~_BEYOND_13_BITS


@cache
def _by_code(format: Format, device: "torch.device", dtype: "torch.dtype") -> Tensor:
    return torch.tensor(format.by_code, dtype=dtype, device=device)


def _parts(count: int, vector: int, device: "torch.device") -> Iterator[slice]:
    step = _ELEMENTS_AT_ONCE.get(device.type, _ELEMENTS_AT_ONCE_ELSEWHERE) // vector
    return (slice(first, first + step) for first in range(0, count, step))
