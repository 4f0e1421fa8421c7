"""Codes narrower than a byte, packed in torch tensors. `storage.pack_bits` does so in NumPy."""

from pytest_cutlass.core.deferred import Tensor, torch


def pack(codes: Tensor, bits: int) -> Tensor:
    """Pack uint8 codes along the last extent, low bits first. They must fill whole bytes."""
    if bits == 8:
        return codes
    if bits == 4:
        return codes[..., 0::2] | codes[..., 1::2] << 4
    a, b, c, d = (codes[..., i::4] for i in range(4))
    return torch.stack([a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2], dim=-1).flatten(-2)


def unpack(memory: Tensor, bits: int) -> Tensor:
    if bits == 8:
        return memory
    if bits == 4:
        return torch.stack([memory & 0xF, memory >> 4], dim=-1).flatten(-2)
    a, b, c = (memory[..., i::3] for i in range(3))
    return torch.stack([a, a >> 6 | b << 2, b >> 4 | c << 4, c >> 2], dim=-1).flatten(-2) & 0x3F
