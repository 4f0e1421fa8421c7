"""`ops.fused_matmul` and `ops.scaled_matmul` beside torch. It needs a Hopper GPU.

Each line is one contest: its calls are timed in turn, on the device, each from a cold L2.
"""

from functools import partial

import torch
from stopwatch import milliseconds

from pytest_cutlass.ops import fused_matmul, scaled_matmul

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32}
TASKS = {
    "pad 0": {"pad": 1},
    "pad -1": {"pad": 1, "border": -1},
    "exp": {"transform": "exp"},
}
SQUARE = 4096, 4096, 4096
OTHER_SHAPES = (
    (256, 4096, 4096),
    (1024, 4096, 4096),
    (16384, 4096, 4096),
    (8192, 8192, 8192),
    (1024, 1024, 1024),
    (8192, 8192, 512),
    (4096, 4095, 4096),
    (4096, 4096, 4095),
)
STRATEGIES = "fused", "staged", "auto"


def two_steps(x, y, pad=0, border=0, transform=None):
    y = getattr(torch, transform)(y) if transform else y
    return x @ (torch.nn.functional.pad(y, [pad] * 4, value=border) if pad else y)


def contest(title, calls):
    """Ratios are to the first call. All but the plain product must agree with torch."""
    results = {name: call().double() for name, call in calls.items()}
    wanted, _ = results["torch"], results.pop("plain", None)
    errors = [float((each - wanted).norm() / wanted.norm()) for each in results.values()]
    assert max(errors) < 1e-2, f"{title}: the relative differences are {errors}"
    times = milliseconds(calls)
    first = next(iter(times.values()))
    cells = (f"{name} {1000 * it:7.1f} {it / first:5.2f}x" for name, it in times.items())
    print(f"{title:32}", *cells, sep=" | ")


def fused(type, task, m, n, k):
    settings, draw = TASKS[task], partial(torch.randn, dtype=TYPES[type], device="cuda")
    ring = 2 * settings.get("pad", 0)
    x, y, whole = draw(m, k), draw(k - ring, n - ring), draw(k, n)
    calls = {
        "plain": partial(torch.mm, x, whole),
        "torch": partial(two_steps, x, y, **settings),
        **{each: partial(fused_matmul, x, y, **settings, strategy=each) for each in STRATEGIES},
    }
    contest(f"{m}x{n}x{k} {type} {task}", calls)


def scaled(fast, m, n, k):
    x, y = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    operands = x, y.T, torch.rand(m, 1, device="cuda"), torch.rand(1, n, device="cuda")
    calls = {
        "torch": partial(
            torch._scaled_mm, *operands, out_dtype=torch.bfloat16, use_fast_accum=fast
        ),
        "ours": partial(scaled_matmul, *operands, fast_accum=fast),
    }
    contest(f"{m}x{n}x{k} e4m3{' fast_accum' * fast}", calls)


def main():
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        print("the fused benchmark needs a Hopper GPU")
        return
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: microseconds, and ratios")
    for type in TYPES:
        for task in TASKS:
            fused(type, task, *SQUARE)
    for shape in SQUARE, (8192, 8192, 8192):
        for fast in False, True:
            scaled(fast, *shape)
    for type in "f16", "tf32":
        for shape in OTHER_SHAPES:
            fused(type, "pad -1", *shape)


if __name__ == "__main__":
    main()
