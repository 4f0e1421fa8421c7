"""Dot products that others measured on GPUs, from the folder of `measured_data`."""

import numpy as np

from pytest_cutlass.numerics.formats import BF16, E4M3, E5M2, F16, TF32

CAPABILITIES = {"A100": 80, "Ada": 89, "H100": 90, "B200": 100}
WIDE, FP8 = {"fp16": F16, "bf16": BF16, "tf32": TF32}, {"E4M3": E4M3, "E5M2": E5M2}
SETS = [(gpu, name) for gpu in CAPABILITIES for name in WIDE]
SETS += [(gpu, name) for gpu in ("Ada", "H100") for name in FP8]


def measured(folder, gpu, name):
    """a and b [dots, K], c and d [dots]."""

    def read(file, base):
        text = (folder / "tensor-core-vectors" / gpu / name / file).read_text()
        bits = [[int(word, base) for word in line.split()] for line in text.splitlines()]
        return np.array(bits, np.uint32).view(np.float32).astype(np.float64)

    a, b = (read(f"{each}_{gpu}_{name}.txt", 16) for each in "ab")
    c, d = (read(f"{each}_{gpu}_fp32.txt", 2)[:, 0] for each in "cd")
    return a, b, c * (gpu != "H100" or name in WIDE), d  # the H100's fp8 sets start from zero
