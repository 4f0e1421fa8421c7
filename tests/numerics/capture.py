"""Record what real kernels return on a Hopper GPU, for `test_tensor_core.py`.

python tests/numerics/capture.py tests/numerics/h100.npz
"""

import json
import sys
from dataclasses import replace

import numpy as np

from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.executors.cuda.device import find_gpu
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.toolchain.cutlass import find_cutlass

FORMAT_VERSION = 1
SM80, SM90 = {"op": "gemm", "arch": "sm80"}, {"op": "gemm", "arch": "sm90"}
# One for each unit, narrowing, order of K and epilogue. Each K is ragged.
ENTRIES = [
    SM80 | {"a": "f16", "layout": "ntn", "tile": "256x128x32", "shapes": "16x16x120"},
    SM80 | {"a": "tf32", "layout": "ttt", "tile": "128x128x16", "shapes": "16x16x44"},
    SM90
    | {
        "a": "f16",
        "layout": "ttt",
        "cluster": "1x2",
        "schedule": "pingpong",
        "shapes": "16x16x136",
    },
    SM90 | {"a": "bf16", "d": "bf16", "cluster": "2x1", "shapes": "16x16x136"},
    SM90
    | {
        "a": "bf16",
        "layout": "ntt",
        "tile": "64x128x64",
        "schedule": "cpasync",
        "alignment": 4,
        "shapes": "16x16x149",
    },
    SM90 | {"a": "tf32", "cluster": "2x1", "shapes": "16x16x68"},
    SM90 | {"a": "tf32", "schedule": "cpasync_pingpong", "alignment": 1, "shapes": "16x16x67"},
    SM90 | {"a": "e4m3", "schedule": "pingpong", "shapes": "16x16x400"},
    SM90 | {"a": "e4m3", "d": "bf16", "cluster": "1x2", "fast_accum": True, "shapes": "16x16x400"},
    SM90 | {"op": "sparse_gemm", "a": "f16", "shapes": "16x16x144"},
    SM90 | {"op": "conv2d", "x": "f16", "tile": "64x128x64", "shapes": "1x5x5x72*16x2x2"},
    SM90 | {"a": "f16", "streamk": True, "splits": 3, "shapes": "16x16x424"},
    SM80 | {"a": "tf32", "layout": "tnn", "streamk": True, "splits": 3, "shapes": "16x16x204"},
]


def case_of(entry):
    ((_, (case,)),) = Entry.read(entry | {"alpha": 0.3, "beta": -1.7})[0].listings()
    return case


def record(builder, path):
    cases, arrays, rng = list(map(case_of, ENTRIES)), {}, np.random.default_rng(0)
    binaries = builder.build([case.subject.kernel for case in cases], lambda done, total: None)
    for index, case in enumerate(cases):
        subject, contract = case.subject, case.subject.contract
        case = replace(case, subject=replace(subject, built=binaries[subject.kernel]))
        sample = Sample.draw(case, Check.BOUND)
        # A wide range, so that alignment drops bits and narrow types have subnormals.
        a, b = (
            format.round(each.values * 2.0 ** rng.integers(-8, 3, each.values.shape))
            for each, format in ((sample.inputs.a, contract.a), (sample.inputs.b, contract.b))
        )
        d = Testbed(case).multiply(
            replace(sample, inputs=Inputs(Operand(a), Operand(b), sample.inputs.c))
        )
        for name, values in zip("abcd", (a, b, sample.inputs.c, d), strict=True):
            arrays[f"{name}{index}"] = values.astype(np.float32)
    about = {"version": FORMAT_VERSION, "gpu": find_gpu().name, "entries": ENTRIES}
    np.savez_compressed(path, about=json.dumps(about), **arrays)


if __name__ == "__main__":
    record(Builder(find_cutlass(), default_cache()), sys.argv[1])
