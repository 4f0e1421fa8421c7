"""A seeded sample of NVIDIA's CuTe DSL kernels for this GPU, each as a candidate.

pip install nvidia-cutlass-operators
pytest examples/test_cute_dsl.py --cutlass-faults=examples
"""

import functools
import math
import random

import pytest
import torch

from pytest_cutlass import candidate

operators = pytest.importorskip("cutlass.operators")
if not torch.cuda.is_available():
    pytest.skip("needs a GPU: the DSL's kernels are not simulated", allow_module_level=True)

SAMPLE, SEED = 24, 0


def is_plain(metadata):
    """A dense GEMM, and not one that turns sums of floats into integers."""
    operands = metadata.operands
    if type(operands) is not operators.metadata.GemmOperandsMetadata or metadata.epilogue:
        return False
    tensors = operands.A, operands.B, operands.out
    if not all(isinstance(each, operators.metadata.DenseTensorConstraints) for each in tensors):
        return False
    return operands.out.dtype.is_float or not operands.A.dtype.is_float


def as_candidate(operator):
    operands = operator.metadata.operands
    tensors = {"a": operands.A, "b": operands.B, "d": operands.out}
    layout = "".join("t" if each.stride[-1] == 1 else "n" for each in tensors.values())
    steps = dict.fromkeys("mnk", 1)
    for tensor, major, extents in zip(tensors.values(), layout, ("mk", "kn", "mn"), strict=True):
        contiguous = extents[major == "t"]
        steps[contiguous] = math.lcm(steps[contiguous], tensor.divisibility)

    def arguments(a, b, d):
        return operators.GemmArguments(a, b, d, accumulator_type=operands.accumulator_type)

    @functools.cache
    def compiled(*dtypes):
        """For any extents. Only the types and the order of the strides matter."""
        samples = (torch.empty(2, 128, 128, dtype=each, device="cuda") for each in dtypes)
        turned = (x if major == "t" else x.mT for x, major in zip(samples, layout, strict=True))
        return operator.compile(arguments(*turned))

    @candidate(
        "gemm",
        **{name: each.dtype.__name__ for name, each in tensors.items()},
        accumulate="f16" if operands.accumulator_type.width == 16 else None,
        layout=layout,
        multiple_of=steps,
        contiguous=True,
        batched=True,
        deterministic=True,
        capturable=True,
    )
    def run(a, b, d):
        if not (a.numel() and b.numel()):
            raise ValueError("TMA takes no empty tensor")
        artifact = compiled(a.dtype, b.dtype, d.dtype)
        operator.run(arguments(a, b, d), artifact, torch.cuda.current_stream())

    return run


major, minor = torch.cuda.get_device_capability()
target = f"{major}{minor}" + "a" * (major >= 9)
found = operators.get_operators(metadata_filter=is_plain, target_sm=target)
found.sort(key=lambda each: each.metadata.operator_name)
for each in random.Random(SEED).sample(found, min(SAMPLE, len(found))):
    globals()[each.metadata.operator_name.removeprefix("cutedsl.")] = as_candidate(each)
