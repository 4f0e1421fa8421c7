"""Block-scaled products: faults in decoding elements and finding scales, and legitimate orders."""

from functools import partial

import torch

from mutants import mutant
from mutants.arithmetic import E2M1, finish, fp4

scaled = partial(mutant, operation="blockscaled_gemm", a="nvfp4")
swizzled = partial(scaled, scale_layout="swizzled")


def e2m3(packed):
    words = (packed.int().unflatten(1, (packed.shape[1] // 3, 3)) << torch.tensor([0, 8, 16])).sum(
        2
    )
    codes = (words[..., None] >> torch.tensor([0, 6, 12, 18])).flatten(1) & 63
    exponents, fractions = codes >> 3 & 3, (codes & 7) / 8
    sizes = torch.where(exponents > 0, (1 + fractions) * 2.0 ** (exponents - 1), fractions)
    return torch.where(codes >= 32, -sizes, sizes)


def spread(elements, scales, vector=16):
    return elements * scales.float().repeat_interleave(vector, dim=1)


def product(a, b, scale_a, scale_b):
    return spread(fp4(a), scale_a) @ spread(fp4(b), scale_b).T


def with_padding(flat, packed, order=(0, 3, 2, 1, 4)):
    """Swizzled scales as [rows, blocks], both padded."""
    down, across = -(-len(packed) // 128), -(-packed.shape[1] // 32)
    atoms = flat.float().view(down, across, 32, 4, 4)
    return atoms.permute(order).reshape(down * 128, across * 4)


def plain(flat, packed):
    return with_padding(flat, packed)[: len(packed), : packed.shape[1] // 8]


def in_whole_tiles(a, b, scale_a, scale_b):
    """As a tensor core has it: zeros fill K, and meet whatever the padding of the scales holds."""
    filled = (torch.nn.functional.pad(each, (0, -each.shape[1] % 32)) for each in (a, b))
    return product(*filled, with_padding(scale_a, a)[: len(a)], with_padding(scale_b, b)[: len(b)])


def blocks(a, b, scale_a, scale_b, vector=16):
    """Each block's sum, and the product of its two scales."""
    for j in range(scale_a.shape[1]):
        part = slice(j * vector, (j + 1) * vector)
        yield a[:, part] @ b[:, part].T, scale_a[:, j, None].float() * scale_b[:, j].float()


@scaled(d="bf16")
def scales_the_elements_first(a, b, scale_a, scale_b, c, alpha, beta):
    return finish(product(a, b, scale_a, scale_b), c, alpha, beta).bfloat16()


@scaled(a="mxfp4", d="f16")
def scales_each_blocks_sum(a, b, scale_a, scale_b):
    terms = (total * scale for total, scale in blocks(fp4(a), fp4(b), scale_a, scale_b, 32))
    return sum(terms, torch.zeros(len(a), len(b))).half()


@scaled(a="mxfp8")
def applies_one_scale_after_the_other(a, b, scale_a, scale_b):
    total = torch.zeros(len(a), len(b))
    for j in range(scale_a.shape[1]):
        x, y = (each[:, 32 * j : 32 * j + 32].float() for each in (a, b))
        total += x @ y.T * scale_a[:, j, None].float() * scale_b[:, j].float()
    return total


@scaled(a="mxfp8_e5m2", b="mxfp6_e2m3")
def widens_to_bf16(a, b, scale_a, scale_b):
    a, b = spread(a.float(), scale_a, 32).bfloat16(), spread(e2m3(b), scale_b, 32).bfloat16()
    return a.float() @ b.float().T


@swizzled()
def leaves_the_padding_alone(a, b, scale_a, scale_b):
    return product(a, b, plain(scale_a, a), plain(scale_b, b))


@swizzled(scale_padding="zero")
def declares_that_it_needs_zeros(a, b, scale_a, scale_b):
    return in_whole_tiles(a, b, scale_a, scale_b)


@swizzled("exact", "the padding of the scales leaks")
def leaks_the_padding(a, b, scale_a, scale_b):
    return in_whole_tiles(a, b, scale_a, scale_b)


@scaled("exact", "the nibbles of a are swapped")
def swaps_nibbles(a, b, scale_a, scale_b):
    return product(a << 4 | a >> 4, b, scale_a, scale_b)


@swizzled("exact", "rows 128..", scale_padding="zero")
def swizzles_wrongly_past_row_128(a, b, scale_a, scale_b):
    """It takes the atoms for column-major, which is the same while there is one row of them."""
    down, across = -(-len(a) // 128), -(-a.shape[1] // 32)
    atoms = scale_a.float().view(down, across, 512)
    atoms[1:] = scale_a.float().view(across, down, 512).transpose(0, 1)[1:]
    return product(a, b, plain(atoms, a), plain(scale_b, b))


@swizzled("exact", "it takes scales from the wrong places")
def swizzles_rows_in_fours(a, b, scale_a, scale_b):
    rows = with_padding(scale_b, b, order=(0, 2, 3, 1, 4))[: len(b), : b.shape[1] // 8]
    return product(a, b, plain(scale_a, a), rows)


@scaled("exact", "the scales of b are off by one block")
def takes_the_next_blocks_scale(a, b, scale_a, scale_b):
    return product(a, b, scale_a, scale_b.float().roll(-1, 1))


@scaled("bound", "it mishandles some value")
def has_one_wrong_code(a, b, scale_a, scale_b):
    table = torch.where(E2M1 == -6, -5, E2M1)
    return spread(fp4(a, table), scale_a) @ spread(fp4(b, table), scale_b).T


@scaled("exact", "a wrong scale")
def inverts_the_global_scale(a, b, scale_a, scale_b, alpha):
    return product(a, b, scale_a, scale_b) / alpha


@scaled("exact", "it ignores a leading dimension")
def takes_the_scales_for_packed(a, b, scale_a, scale_b):
    packed = scale_a.as_strided(scale_a.shape, (scale_a.shape[1], 1))
    return product(a, b, packed, scale_b)


@scaled("exact", "it ignores a leading dimension")
def has_one_stride_for_both_scales(a, b, scale_a, scale_b):
    step = min(scale_a.stride(0), scale_b.stride(0))
    return product(a, b, scale_a, scale_b.as_strided(scale_b.shape, (step, 1)))


@scaled("operands")
def flushes_subnormal_scales(a, b, scale_a, scale_b):
    return product(a, b, scale_a.float() * ~(scale_a.float() < 2**-6), scale_b)


@scaled("operands", a="mxfp4")
def holds_scales_in_f16(a, b, scale_a, scale_b):
    return spread(fp4(a), scale_a.half(), 32) @ spread(fp4(b), scale_b.half(), 32).T


@scaled("operands")
def clips_the_largest_scale(a, b, scale_a, scale_b):
    return product(a, b, scale_a.float().clamp(max=416), scale_b)


@scaled("specials")
def takes_a_nan_scale_for_480(a, b, scale_a, scale_b):
    return product(a, b, scale_a.float().nan_to_num(480), scale_b)


@scaled("accumulator", d="bf16")
def keeps_20_bits_of_its_sums(a, b, scale_a, scale_b):
    total = torch.zeros(len(a), len(b))
    for term, scale in blocks(fp4(a), fp4(b), scale_a, scale_b):
        total = ((total + term * scale).view(torch.int32) & -16).view(torch.float32)
    return total.bfloat16()
