"""Our encoders of tensor maps against the driver's, mostly near the borders of what is valid.

To record the driver again, on a Hopper GPU:
PYTHONPATH=tests python tests/executors/simulator/test_tensor_maps.py
"""

import ctypes
import json
import random
from pathlib import Path

import torch
from hardware import on_hopper
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import interpreter

from pytest_cutlass.executors.cuda.device import driver_release, find_gpu
from pytest_cutlass.executors.simulator.interpreter import load

RECORDED = Path(__file__).with_name("driver_answers.json")
DRAWS = 20_000
BITS = 8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8
"""By `CUtensorMapDataType`; the last two count their padding."""


def draw(choose):
    """The encoder's name and its arguments. `choose(n)` picks a number below n."""

    def pick(usual, *odd):
        return odd[choose(len(odd))] if choose(16) == 15 else usual[choose(len(usual))]

    is_im2col = choose(3) == 2
    kind = pick(range(13), 13, 14, 15, 16)
    rank = pick(range(3 if is_im2col else 1, 6), 0, 1, 2, 6)
    interleave, swizzle = pick([0], 1, 2, 3), pick(range(4), 4, 5, 6, 7)
    line = pick([16, 16, 32, 64, 128], 8, 24, 48, 144, 256, 512) * 8 // BITS[kind % 16]
    extents = [pick([1, 7, 128, 1000], 0, 2**31, 2**32, 2**32 + 1) for _ in range(rank)]
    strides = [pick([0, 16, 48, 4096, 2**20], 8, 2**40 - 32, 2**40) for _ in range(1, rank)]
    steps = [pick([1, 1, 1, 2], 0, 3, 8, 9) for _ in range(rank)]
    head = kind, rank, 2**40 + pick([0, 16, 32], 1, 8, -(2**40), 2**57), extents, strides
    tail = steps, interleave, swizzle, pick(range(4), 4), pick([0, 0, 0, 1], 2)
    if not is_im2col:
        box = [line, *(pick([1, 1, 2, 8, 64], 0, 256, 257) for _ in range(1, rank))]
        return "Tiled", [*head, box, *tail]
    borders = [sign * 2**bits + by for bits in (4, 7, 15) for sign in (-1, 1) for by in (-1, 0)]
    lower, upper = ([pick([0, 0, -1, 1, -3], *borders) for _ in range(2, rank)] for _ in "lu")
    pixels = pick([1, 64, 128, 256], 0, 257, 1024, 1025)
    return "Im2col", [*head, lower, upper, line, pixels, *tail]


def accepts(encode, arguments):
    """`encode` is a C function with the driver's signature."""
    memory = ctypes.create_string_buffer(256)
    kind, rank, address, extents, strides, *rest = arguments
    wide = [(ctypes.c_uint64 * 8)(*each) for each in (extents, strides)]
    rest = [(ctypes.c_int * 8)(*each) if isinstance(each, list) else each for each in rest]
    aligned = ctypes.c_void_p(-(-ctypes.addressof(memory) // 128) * 128)
    return encode(aligned, kind, rank, ctypes.c_void_p(address), *wide, *rest) == 0


def ours(name):
    address = load(interpreter()).simulator_driver_function(f"cuTensorMapEncode{name}".encode(), 90)
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)


def the_drivers(name):
    torch.zeros(1, device="cuda")  # it needs a context
    return getattr(ctypes.CDLL("libcuda.so.1"), f"cuTensorMapEncode{name}")


def answers(find):
    """A bit for each draw of one seed, as hexadecimal digits."""
    choose, encoders = random.Random(0).randrange, {x: find(x) for x in ("Tiled", "Im2col")}
    draws = (draw(choose) for _ in range(DRAWS))
    bits = "".join(str(int(accepts(encoders[name], arguments))) for name, arguments in draws)
    return f"{int(bits, 2):0{DRAWS // 4}x}"


def test_ours_accept_what_a_driver_was_recorded_to():
    assert answers(ours) == json.loads(RECORDED.read_text())["accepted"]


@on_hopper
@settings(max_examples=3000)
@given(st.data())
def test_ours_accept_what_this_driver_does(data):
    name, arguments = draw(lambda count: data.draw(st.integers(0, count - 1)))
    assert accepts(ours(name), arguments) == accepts(the_drivers(name), arguments), arguments


if __name__ == "__main__":
    record = {"version": 1, "gpu": find_gpu().name, "driver": driver_release()}
    RECORDED.write_text(json.dumps(record | {"accepted": answers(the_drivers)}, indent=1) + "\n")
