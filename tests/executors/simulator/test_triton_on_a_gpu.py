"""The same Triton, kernels and random data on an sm90 GPU and on the simulator, in one process."""

import numpy as np
import pytest
from hardware import on_hopper
from triton_cases import EXAMPLES, IN_EXAMPLES, TYPICAL, case_of, edited, example

from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.runner.simulation import on_its_gpu

pytestmark = on_hopper

APPROXIMATE = "gelu", "gelu_tanh", "silu"
"""They use `ex2.approx` and the like, whose last bits the ISA leaves to the GPU."""
UNORDERED = "split k", "split k under locks"
FOR_BLACKWELL = "specialized warps", "nvfp4"


def outputs(function, shape):
    """The simulator's output, and then the GPU's: each as bytes and as values."""
    real, simulated = case_of(function, "cuda", shape), on_its_gpu(case_of(function, "sm90", shape))
    sample, testbeds = Sample.draw(real, "bound"), [Testbed(simulated), Testbed(real)]
    found = [each.run(sample) for each in testbeds]
    values = [each.decode(each.output).values for each in testbeds]
    assert not sample.compare(testbeds[1].decode(found[1])).wrong.size
    assert len(np.unique(values[1])) > 100
    return found, values


def assert_same_bits(function, shape):
    np.testing.assert_array_equal(*outputs(function, shape)[0])


def assert_last_bits_differ_at_most(function, shape):
    """A few float32 steps seldom move a 16-bit output, but for the tail of an activation."""
    simulated, real = outputs(function, shape)[1]
    np.testing.assert_allclose(simulated, real, rtol=2**-7, atol=2**-20)
    assert (simulated != real).mean() < 0.02


@pytest.mark.parametrize("name", ["gemm", "mxfp4"])
def test_an_example_gives_the_gpus_bits(name):
    for shape in IN_EXAMPLES[name][1], "256x256x1024":
        assert_same_bits(example(name), shape)


def test_the_experts_give_the_gpus_bits_up_to_their_sigmoid(tmp_path):
    name, shape = IN_EXAMPLES["moe"]
    assert_last_bits_differ_at_most(example("moe"), shape)
    edited(EXAMPLES / "test_triton_moe.py", tmp_path, '    activation="silu",\n', "")
    copy = tmp_path / "test_triton_moe.py"
    assert_same_bits(edited(copy, tmp_path, "total * tl.sigmoid(total)", "total")[name], shape)


@pytest.mark.parametrize("name", [x for x in TYPICAL if x not in (*UNORDERED, *FOR_BLACKWELL)])
def test_a_typical_kernel_gives_the_gpus_bits(name):
    compare = assert_last_bits_differ_at_most if name in APPROXIMATE else assert_same_bits
    compare(TYPICAL[name].declared(), TYPICAL[name].shapes[0])
