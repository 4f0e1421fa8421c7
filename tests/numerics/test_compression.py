import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.sparse import _semi_structured_conversions as torch_sparse

from pytest_cutlass.families.sparse.compress import Compress
from pytest_cutlass.numerics import compression
from pytest_cutlass.numerics.formats import BF16, E2M1, E3M2, E4M3, F16, NVFP4, S8, TF32
from pytest_cutlass.numerics.sparsity import Metadata, SparseLayout
from pytest_cutlass.numerics.storage import unpack_bits

WIDE = F16, BF16, TF32, E4M3, S8
LAYOUTS = [
    *(SparseLayout(format, Metadata.SM80, row_major=t) for format in WIDE for t in (True, False)),
    *(SparseLayout(format, Metadata.SM90, k) for format in WIDE for k in (64, 128, 256)),
    *(
        SparseLayout(f, Metadata.SM100, row_major=t)
        for f in (*WIDE, E3M2, E2M1)
        for t in (True, False)
    ),
    SparseLayout(NVFP4, Metadata.SM100),
]


def signed(codes):
    return torch.from_numpy(codes.view(f"i{codes.itemsize}"))


def packed_group(format, group, target=Metadata.SM100):
    layout = SparseLayout(format, target)
    values, metadata = compression.compress(signed(np.array([[group]], format.codes_dtype)), layout)
    stored = values.numpy().view(format.codes_dtype)[0, 0, : len(group) // 2]
    return stored.tolist(), int(metadata[0, 0] & 0xF)


@pytest.mark.parametrize(
    ("format", "group", "stored", "nibble"),
    [
        # The six patterns, with the nibbles of the PTX manual.
        (F16, [1, 2, 0, 0], [1, 2], 0x4),
        (F16, [1, 0, 2, 0], [1, 2], 0x8),
        (F16, [0, 1, 2, 0], [1, 2], 0x9),
        (F16, [1, 0, 0, 2], [1, 2], 0xC),
        (F16, [0, 1, 0, 2], [1, 2], 0xD),
        (F16, [0, 0, 1, 2], [1, 2], 0xE),
        # Lone values and empty groups, as CUTLASS's compressor has them.
        (F16, [7, 0, 0, 0], [7, 0], 0xC),
        (F16, [0, 7, 0, 0], [7, 0], 0xD),
        (F16, [0, 0, 7, 0], [7, 0], 0xE),
        (F16, [0, 0, 0, 7], [0, 7], 0xC),
        (F16, [0, 0, 0, 0], [0, 0], 0x0),
        (TF32, [7, 0], [7], 0x4),
        (TF32, [0, 7], [7], 0xE),
        (TF32, [0, 0], [0], 0x4),
        # A sign bit alone is a zero, except in an integer.
        (F16, [0x8000, 1, 0x8000, 2], [1, 2], 0xD),
        (F16, [1, 0, 0, 0x8000], [1, 0], 0xC),
        (E3M2, [0x20, 1, 0x20, 2], [1, 2], 0xD),
        (S8, [0x80, 1, 0, 0], [0x80, 1], 0x4),
        (NVFP4, [0, 8, 1, 1, 0, 0, 2, 2], [1, 1, 2, 2], 0xD),
        (NVFP4, [8, 3, 0, 0, 8, 8, 5, 0], [8, 3, 5, 0], 0xC),
    ],
)
def test_a_group_is_packed_as_the_hardware_reads_it(format, group, stored, nibble):
    assert packed_group(format, group) == (stored, nibble)


def test_sm80_gets_no_nibble_that_ptx_leaves_undefined():
    _, metadata = compression.compress(
        torch.zeros(1, 3, 8).short(), SparseLayout(F16, Metadata.SM80)
    )
    assert set(metadata.flatten().tolist()) == {0x44}


@pytest.mark.parametrize(
    ("format", "dtype"), [(F16, torch.float16), (TF32, torch.float32), (S8, torch.int8)]
)
def test_sm80_metadata_is_that_of_torchs_converter(format, dtype):
    layout, rng = SparseLayout(format, Metadata.SM80), np.random.default_rng(0)
    half = np.arange(layout.group) < layout.group // 2
    mask = rng.permuted(np.tile(half, (96, 256 // layout.group, 1)), axis=-1).reshape(96, 256)
    dense = torch.from_numpy(mask * rng.integers(1, 100, mask.shape)).to(dtype)
    theirs = torch_sparse.sparse_semi_structured_from_dense_cutlass(dense)
    ours = compression.compressed_bytes(dense[None].numpy().view(format.codes_dtype), layout)
    assert [each.tobytes() for each in ours] == [each.numpy().tobytes() for each in theirs]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_packed_memory_holds_each_group_at_its_offset_and_nothing_else(layout):
    """`offsets` is what the `layout` check compares with CUTLASS."""
    shape, group, bits = (2, 137, 328), layout.group, layout.format.bits
    codes = Compress(*shape[1:], batch=2).draw(layout.format, np.random.default_rng(0))
    values, metadata = compression.compressed_bytes(codes, layout)
    values, nibbles = unpack_bits(values, bits).view(codes.dtype), unpack_bits(metadata, 4)
    places = np.array(list(itertools.product(range(2), range(137), range(0, 328, group))))[::7]
    step = 1 if layout.row_major else layout.stored_shape(shape)[1]
    for (batch, m, k), (value, nibble) in zip(places, layout.offsets(shape, places), strict=True):
        stored, selected = values[value::step][: group // 2], int(nibbles[nibble])
        expanded = np.zeros(group, codes.dtype)
        if group == 2:
            expanded[int(selected == 0xE)] = stored[0]
        else:
            expanded.reshape(4, -1)[[selected % 4, selected // 4]] = stored.reshape(2, -1)
        assert expanded.tolist() == codes[batch, m, k : k + group].tolist()
    assert np.count_nonzero(values) == np.count_nonzero(codes)


@given(
    st.sampled_from(LAYOUTS),
    st.integers(0, 3),
    st.integers(0, 140),
    st.integers(0, 300),
    st.randoms(),
)
def test_decompressing_undoes_compressing_at_any_shape(layout, batch, m, k, random):
    rng = np.random.default_rng(random.getrandbits(32))
    codes = signed(Compress(m, k, batch).draw(layout.format, rng))
    values, metadata = compression.compress(codes, layout)
    assert compression.decompress(values, metadata, codes.shape, layout).equal(codes)


def test_the_first_overfull_group_is_found_in_any_part_of_a_large_matrix():
    codes = torch.zeros(2, 700, 1024, dtype=torch.int16)
    codes[1, 650, 1020:1023] = codes[1, 651, :4] = 1
    with pytest.raises(compression.Overfull) as error:
        compression.compress(codes, SparseLayout(F16, Metadata.SM90))
    assert error.value.place == (1, 650, 1020)
