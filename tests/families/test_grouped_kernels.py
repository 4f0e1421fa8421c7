import itertools

import numpy as np
import pytest

from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.registry.names import find_kernels
from pytest_cutlass.toolchain.cutlass import find_cutlass

PLAIN = {"op": "grouped_gemm", "arch": "sm90", "a": "bf16"}
BLOCKWISE = {"a": "e4m3", "scale_a": "1x128", "scale_b": "128x128"}
NVFP4 = {"arch": "sm100", "a": "nvfp4"}
BATCHED = {"op": "gemm", "pointer_array": True}


def cases_of(**keys):
    ((_, cases),) = Entry.read(PLAIN | keys)[0].listings()
    return cases


def packed_scales(**keys):
    """a's scales as they were drawn, [rows, blocks], and their buffer."""
    (case,) = cases_of(**keys)
    sample = Sample.draw(case, Check.EXACT)
    buffers = case.subject.pack(sample.problem, case.options, sample.inputs)
    return sample.inputs.a.scales[0], buffers["scale_a"]


def test_each_groups_block_scales_start_an_atom_of_their_own():
    scales, memory = packed_scales(**NVFP4, shapes="3+0+130x8x64")
    expected = np.zeros(3 * 512)
    for row, block in itertools.product(range(133), range(4)):
        atom, line = (0, row) if row < 3 else divmod(row - 3 + 128, 128)
        expected[512 * atom + 16 * (line % 32) + 4 * (line // 32) + block] = scales[row, block]
    (case,) = cases_of(**NVFP4, shapes="1x8x64")
    assert np.array_equal(case.subject.contract.a.scale.by_code[memory], expected)


def test_each_groups_float_scales_are_column_major_and_start_a_block():
    scales, memory = packed_scales(**BLOCKWISE | {"scale_a": "128x128"}, shapes="3+0+130x8x256")
    places = (0, 0), (0, 1), (3, 0), (131, 0), (3, 1), (131, 1)
    assert memory.view(np.float32).tolist() == [scales[each] for each in places]


def test_a_block_scaled_output_is_read_back_from_every_group():
    (case,) = cases_of(**NVFP4, d="nvfp4", shapes="3+0+130x64x64")
    layout = case.subject.storage(case.problem, case.options).scales["scale_d"]
    scales = 2.0 ** np.random.default_rng(0).integers(-4, 4, (1, 133, 4))
    assert np.array_equal(layout.decode(layout.encode(scales)), scales)


def test_the_host_gets_the_shapes_unless_they_are_on_the_device_alone():
    told, untold = (
        case.subject.call(case.problem, case.options, {"offsets": 64})
        for each in (False, True)
        for case in cases_of(shapes="5+0+7x8x16", device_shapes=each)
    )
    assert told.host_shapes[:9] == [5, 8, 16, 0, 8, 16, 7, 8, 16]
    assert not untold.host_shapes
    assert (untold.offsets, untold.base.base.batch) == (64, 3)


def test_only_a_kernel_that_can_refuse_gets_misaligned_edges():
    assert any(case.expect is Expect.REFUSE for case in cases_of())
    assert not any(case.expect is Expect.REFUSE for case in cases_of(device_shapes=True))


def test_hoppers_blockwise_kernel_takes_single_rows():
    assert cases_of(**BLOCKWISE)[0].subject.tiling.step.m == 1


def test_each_group_costs_the_simulator_whole_tiles():
    (case,) = cases_of(shapes="1+0+129x8x8")
    assert case.subject.products(case.problem) == 3 * 128 * 128 * 64


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"arch": "sm80"}, "no grouped or pointer-array kernel for bf16 without scales on sm80"),
        ({"arch": "sm120", "a": "e4m3"}, "kernel for e4m3 without scales on sm120"),
        ({"schedule": "tma"}, "cannot have schedule = .*cooperative, pingpong"),
        ({"streamk": True}, "cannot have streamk"),
        ({"a": "tf32", "layout": "nnt"}, "cannot have layout"),
        ({"bias": "f32"}, "without `bias`"),
        ({"activation": "relu"}, "without `activation`"),
        ({"a": "e4m3", "scale_a": "row", "scale_b": "column"}, 'scale_a = "1x128"'),
        ({"device_shapes": True, "refused": "8x8x4"}, "nothing can refuse it"),
        (BATCHED | BLOCKWISE, "`pointer_array` needs a dense kernel with no scales"),
        (BATCHED | {"bias": "f32"}, "`pointer_array` needs a dense kernel with no scales"),
    ],
)
def test_a_kernel_that_cutlass_lacks_is_refused(keys, error):
    with pytest.raises(BadInput, match=error):
        cases_of(**keys)


def test_the_generators_grouped_kernels_are_subjects():
    found = find_kernels(find_cutlass(), "*sm120*grouped*", 2, 0)
    assert (found.supported, found.unsupported) == (96, {})
