import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hardware import on_a_gpu
from managed_mock import MockDriver

from pytest_cutlass import ops
from pytest_cutlass.executors.cuda.managed import is_managed, last_prefetched_to

VALID = {"shape": (1, 7, 10), "itemsize": 1, "tile_size": 4, "first_tile": 0, "tile_count": 1}


@pytest.fixture
def mock(monkeypatch):
    yield MockDriver(monkeypatch)
    gc.collect()  # a traceback may hold memory that only this driver can free


def test_devices_overlap_where_a_split_falls_inside_a_row_of_tiles():
    plans = [ops.prefetch_ranges((1, 7, 10), 1, 4, *span) for span in ops.split_tiles(6, 3)]
    assert plans == [[(0, 38)], [(8, 64)], [(44, 70)]]


def test_channels_first_ranges_merge_across_cameras():
    ranges = ops.prefetch_ranges((2, 2, 4, 4), 1, 2, 2, 4, channels_first=True)
    assert ranges == [(8, 16), (24, 40), (48, 56)]


def test_a_per_tile_tensor_gives_one_exact_range():
    assert ops.prefetch_ranges((2, 3, 5, 7), 4, 1, 13, 4) == [(13 * 28, 17 * 28)]


def test_the_last_devices_may_get_nothing():
    assert ops.split_tiles(5, 4) == [(0, 2), (2, 2), (4, 1), (5, 0)]
    assert ops.split_tiles(0, 2) == [(0, 0), (0, 0)]


@pytest.mark.parametrize("shape", [(0, 4, 4), (1, 0, 4), (1, 4, 0, 3)])
def test_an_image_without_pixels_has_only_the_empty_span(shape):
    assert ops.prefetch_ranges(shape, 4, 2, 0, 0) == []
    with pytest.raises(ValueError, match="only 0 tiles"):
        ops.prefetch_ranges(shape, 4, 2, 0, 1)


@pytest.mark.parametrize("kind", [torch.Size, list, lambda shape: np.array(shape, np.int32)])
def test_other_integers_give_plain_ones_that_do_not_overflow(kind):
    side = 2**20
    ranges = ops.prefetch_ranges(kind((8, side, side)), *np.array([4, side, 7, 1], np.int32))
    assert ranges == [(28 * 2**40, 32 * 2**40)]
    assert {type(end) for end in (*ranges[0], *ops.split_tiles(np.int8(3), np.int8(2))[1])} == {int}


@pytest.mark.parametrize("channels_first", [False, True])
def test_the_work_does_not_grow_with_tiles_or_cameras(channels_first):
    ranges = ops.prefetch_ranges([10**12] * 3, 1, 1, 1, 10**36 - 2, channels_first=channels_first)
    assert ranges == [(1, 10**36 - 1)]


def test_only_a_result_of_millions_is_refused():
    shape = 1, 2**40, 2, 2
    assert ops.prefetch_ranges(shape, 1, 1, 0, 4, channels_first=True) == [(0, 2**42)]
    with pytest.raises(ValueError, match="channels are past the limit of 1,048,576"):
        ops.prefetch_ranges(shape, 1, 1, 0, 3, channels_first=True)
    with pytest.raises(ValueError, match="devices are past the limit of 1,048,576"):
        ops.split_tiles(4, 2**40)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"shape": (7, 10)}, ValueError, "cameras, a height and a width"),
        ({"shape": (1, -7, 10)}, ValueError, r"shape\[1\] must be at least 0"),
        ({"shape": (1, 7.0, 10)}, TypeError, r"shape\[1\] must be an integer, and is float"),
        ({"shape": 7}, TypeError, "shape must be a sequence"),
        ({"shape": torch.zeros(3, 4, 4)}, TypeError, r"shape\[0\] must be an integer"),
        ({"itemsize": 0}, ValueError, "itemsize must be at least 1"),
        ({"tile_size": 0}, ValueError, "tile_size must be at least 1"),
        ({"tile_size": (4, 4)}, TypeError, "tile_size must be an integer"),
        ({"first_tile": -1}, ValueError, "first_tile must be at least 0"),
        ({"tile_count": True}, TypeError, "tile_count must be an integer, and is bool"),
        ({"first_tile": 6}, ValueError, "is 7, and there are only 6 tiles"),
    ],
)
def test_a_bad_argument_is_named(change, error, words):
    with pytest.raises(error, match=words):
        ops.prefetch_ranges(**VALID | change)


def test_a_split_needs_a_device():
    with pytest.raises(ValueError, match="devices must be at least 1"):
        ops.split_tiles(4, 0)


@pytest.mark.parametrize("device", ["cpu", "meta", pytest.param("cuda", marks=on_a_gpu)])
def test_an_ordinary_tensor_is_refused(device):
    with pytest.raises(ValueError, match="not in managed memory"):
        ops.prefetch_tiles(torch.empty(1, 4, 4, device=device), 2, 0, 1)


def test_what_is_no_tensor_is_refused():
    with pytest.raises(TypeError, match="got ndarray"):
        ops.prefetch_tiles(np.empty((1, 4, 4)), 2, 0, 1)


def test_managed_memory_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        ops.managed_empty((1, 4, 4))


def test_a_prefetch_takes_the_context_and_the_stream_of_its_device(mock):
    image = ops.managed_empty((1, 2, 4, 4))
    assert ops.prefetch_tiles(image, 2, 0, 2, channels_first=True, device=1) == [(0, 32), (64, 96)]
    assert mock.prefetches == [("context 1", "stream 1", 1, 32)] * 2
    assert mock.contexts == []


def test_nothing_is_issued_for_an_empty_span_or_tensor(mock):
    assert ops.prefetch_tiles(ops.managed_empty((1, 4, 4)), 2, 4, 0) == []
    assert ops.prefetch_tiles(ops.managed_empty((1, 4, 4, 0)), 2, 0, 4) == []
    assert mock.prefetches == []


def test_a_gpu_that_cannot_prefetch_says_why(mock):
    mock.is_concurrent = False
    with pytest.raises(RuntimeError, match="concurrent managed access, which GPU 0 lacks"):
        ops.prefetch_tiles(ops.managed_empty((1, 4, 4)), 2, 0, 1)


def test_managed_memory_lasts_as_long_as_its_last_view(mock):
    view = ops.managed_empty((2, 4, 4), dtype=torch.bfloat16)[1]
    assert [len(each) for each in mock.allocations.values()] == [64]
    del view
    assert mock.allocations == {}


@on_a_gpu
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.bool, torch.complex64])
@pytest.mark.parametrize("shape", [(2, 3, 5), (), (2, 0, 5)])
def test_a_managed_tensor_works_like_any_other(shape, dtype):
    tensor, expected = ops.managed_empty(shape, dtype=dtype), torch.ones(shape, dtype=dtype)
    assert (tensor.is_cuda, tensor.dtype) == (True, expected.dtype)
    assert tensor.fill_(1).cpu().equal(expected)


@on_a_gpu
def test_the_driver_gets_the_memory_back():
    view = ops.managed_empty((2, 1024, 1024)).fill_(1)[1]
    address = view.data_ptr()
    assert is_managed(address)
    del view
    assert not is_managed(address)


@on_a_gpu
def test_a_new_thread_can_prefetch_on_a_stream_of_its_own_or_the_default():
    image = ops.managed_empty((3, 512, 512))

    def prefetch(camera, stream):
        with torch.cuda.stream(stream):
            ops.prefetch_tiles(image, 512, camera, 1, device="cuda:0")

    for camera, stream in (0, None), (2, torch.cuda.Stream()):
        with ThreadPoolExecutor() as thread:
            thread.submit(prefetch, camera, stream).result()
    torch.cuda.synchronize()
    assert [last_prefetched_to(each.data_ptr()) == 0 for each in image] == [True, False, True]
