"""What the CPU subjects are made of."""

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def product(a, b):
    return a.float() @ b.float()


def finish(total, c, alpha, beta):
    return alpha * total + beta * c.float() if beta else alpha * total


def zeros(a, b, dtype=torch.float32):
    return torch.zeros(len(a), b.shape[1], dtype=dtype)


def k_tiles(a, b, size):
    return [product(a[:, k : k + size], b[k : k + size]) for k in range(0, len(b), size)]


def truncated(values, bits):
    """float32 values with that many fraction bits."""
    return (values.float().contiguous().view(torch.int32) & -(1 << 23 - bits)).view(torch.float32)


def rounded_away(values, bits):
    """Likewise, but to nearest, with ties away from zero."""
    half = (values.float().contiguous().view(torch.int32) + (1 << 22 - bits)).view(torch.float32)
    return torch.where(values.isfinite(), truncated(half, bits), values)


def flushed(values, dtype):
    return torch.where(values.abs() < torch.finfo(dtype).smallest_normal, 0, values)


def beyond(matrix, rows=0, columns=0):
    """The view that a kernel has when it forgets a bounds check."""
    return matrix.as_strided((len(matrix) + rows, matrix.shape[1] + columns), matrix.stride())


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1).long()


def fp4(packed, table=E2M1):
    return table[nibbles(packed)]


def spread(by_block, like, rows, columns):
    """From one number for each block to a float32 for each element."""
    each = by_block.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    return each[: like.shape[0], : like.shape[1]]
