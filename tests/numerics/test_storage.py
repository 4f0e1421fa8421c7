import numpy as np

from pytest_cutlass.numerics.formats import F16, NVFP4, S8
from pytest_cutlass.numerics.storage import Strided


def test_padding_is_poison_and_rows_start_aligned():
    storage = Strided.row_major(S8, (1, 2, 3), alignment=2, pad=1)
    memory = storage.encode(np.array([[[1.0, 2, 3], [4, 5, 6]]]))
    assert memory.tolist() == [1, 2, 3, 255, 255, 255, 4, 5, 6]


def test_a_transposed_view_stores_columns_together():
    storage = Strided.row_major(S8, (1, 3, 2)).transposed()
    values = np.array([[[1.0, 2, 3], [4, 5, 6]]])
    assert storage.encode(values).tolist() == [1, 4, 2, 5, 3, 6]
    assert (storage.decode(storage.encode(values)) == values).all()


def test_the_earlier_fp4_element_takes_the_low_nibble():
    storage = Strided.row_major(NVFP4, (1, 1, 4))
    values = np.array([[[0.5, 6, -1, 3]]])
    assert storage.encode(values).tolist() == [0x71, 0x5A]
    assert (storage.decode(np.array([0x71, 0x5A], np.uint8)) == values).all()


def test_an_unwritten_output_reads_as_nan():
    storage = Strided.row_major(F16, (2, 2, 2))
    assert np.isnan(storage.decode(storage.encode())).all()


def test_only_a_write_between_the_rows_is_a_changed_gap():
    storage = Strided.row_major(S8, (1, 2, 2), pad=1)
    assert storage.changed_gaps(np.array([1, 2, 9, 3, 4], np.uint8), gaps=9).tolist() == []
    assert storage.changed_gaps(np.array([9, 9, 255, 9, 9], np.uint8), gaps=9).tolist() == [2]
