"""Our narrow formats, in NumPy and in torch, against CUTLASS's own code."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from pytest_cutlass import ops
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.executors.cuda.device import NoGpu, find_gpu
from pytest_cutlass.numerics import packing, quantization
from pytest_cutlass.numerics.formats import E2M1, E2M3, E3M2, E4M3, E5M2, UE4M3, UE8M0
from pytest_cutlass.numerics.storage import pack_bits, unpack_bits
from pytest_cutlass.toolchain.cutlass import find_cutlass

SCALES = UE4M3, UE8M0
TYPES = {each.name: each for each in (E2M1, E2M3, E3M2, E4M3, E5M2, *SCALES)}
TYPES |= {f"{each}_in_bytes": each for each in (E2M3, E3M2)}  # these have array instructions
WIDTHS = 1, 2, 4, 16
"""The scalar converter, and the arrays that CUTLASS has separate code for."""


def load(compiler, folders, *flags):
    path, source = (
        folders.mktemp("converters") / "lib.so",
        Path(__file__).with_name("converters.cu"),
    )
    flags += "-std=c++17", "-shared", "-Xcompiler=-fPIC", f"-I{find_cutlass().root}/include"
    subprocess.run([*compiler.command, *flags, source, "-o", path], check=True)
    return ctypes.CDLL(path)


@pytest.fixture(scope="module")
def cpu_library(compiler, tmp_path_factory):
    # Templates that we do not use name device intrinsics, which only -fpermissive lets pass.
    return load(compiler, tmp_path_factory, "-x", "c++", "-Xcompiler=-U__NVCC__,-fpermissive,-w")


@pytest.fixture(scope="module")
def cuda_library(compiler, tmp_path_factory):
    if isinstance(gpu := find_gpu(), NoGpu):
        pytest.skip(gpu.reason)
    if not torch.cuda.is_available():
        pytest.skip("this torch is built without CUDA")
    name = f"{gpu.capability}{'a' * (gpu.capability >= 90)}"
    target = f"-gencode=arch=compute_{name},code=sm_{name}"
    return load(compiler, tmp_path_factory, "--expt-relaxed-constexpr", target)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Where both CUTLASS's converter and our torch code run."""
    return request.param


@pytest.fixture
def convert(request, device):
    """Gives the codes of `values` and the values of `codes`."""
    library = request.getfixturevalue(f"{device}_library")

    def run(name, width, values=(0,), codes=(0,)):
        count = round_up(max(len(values), len(codes)), width)
        wide, narrow = np.resize(np.float32(values), count), np.resize(np.uint8(codes), count)
        assert library.convert(name.encode(), width, count, wide.ctypes, narrow.ctypes) == 0
        return narrow[: len(values)], wide[: len(codes)]

    return run


def boundaries(format):
    """Each value, each tie and the ends of float32, with their neighbours."""
    values = np.unique(np.abs(format.by_code[np.isfinite(format.by_code)]))
    values = np.append(values, 2 * values[-1] - values[-2])  # where overflow starts
    powers = 2.0 ** np.arange(-149, 128)
    with np.errstate(over="ignore"):
        points = np.float32([0, np.inf, *values, *(values[1:] + values[:-1]) / 2, *powers])
        below, above = (np.nextafter(points, np.float32(end)) for end in (0, np.inf))
    points = np.unique([below, points, above])
    return points if format in SCALES else np.concatenate([points, -points])


def torch_codes(values, format, device):
    values = torch.from_numpy(values).to(device, torch.float64)
    if format in SCALES:
        return quantization.encode_scales(values, format).cpu().numpy()
    return quantization.encode(values.abs(), values.signbit(), format).cpu().numpy()


def differences(inputs, theirs, ours):
    """For each input where they differ: CUTLASS's result and ours. -0 differs from 0."""
    texts = (map(repr, each.tolist()) for each in (inputs, theirs, ours))
    return {at: (a, b) for at, a, b in zip(*texts, strict=True) if a != b}


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", TYPES)
def test_every_code_means_what_it_does_in_cutlass(convert, device, name, width):
    format = TYPES[name]
    codes = np.arange(128 if format is UE4M3 else 2**format.bits, dtype=np.uint8)
    _, theirs = convert(name, width, codes=codes)
    in_torch = quantization.decode(torch.from_numpy(codes).to(device), format, torch.float32)
    assert not differences(codes, theirs, format.by_code[codes])
    assert not differences(codes, theirs, in_torch)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", TYPES)
def test_every_boundary_rounds_as_in_cutlass(convert, device, name, width):
    format, values = TYPES[name], boundaries(TYPES[name])
    theirs, _ = convert(name, width, values)
    known = {}
    if format is UE8M0 and (device == "cpu" or find_gpu().capability < 100):
        # float8.h's stand-in for Blackwell's cvt.rp.satfinite gives NaN. We follow the instruction.
        known = {"inf": ("255", "254")}
    assert differences(values, theirs, format.codes(format.round(np.float64(values)))) == known
    assert differences(values, theirs, torch_codes(values, format, device)) == known


@pytest.mark.parametrize("format", SCALES, ids=str)
def test_a_nan_scale_has_cutlasss_code(convert, device, format):
    nan = np.float32([np.nan])
    assert torch_codes(nan, format, device) == convert(format.name, 1, nan)[0]


@pytest.mark.parametrize("format", [E2M1, E2M3, E3M2], ids=str)
def test_elements_are_packed_as_by_cutlasss_iterators(cpu_library, format):
    codes = np.random.default_rng(0).integers(2**format.bits, size=4096, dtype=np.uint8)
    memories = np.zeros((2, len(codes) * format.bits // 8), np.uint8)
    pointers = (each.ctypes for each in (codes, *memories))
    assert cpu_library.pack(format.name.encode(), len(codes), *pointers) == 0
    for theirs in memories:
        assert (pack_bits(codes, format.bits) == theirs).all()
        assert (unpack_bits(theirs, format.bits) == codes).all()
        assert (packing.pack(torch.from_numpy(codes), format.bits).numpy() == theirs).all()
        assert (packing.unpack(torch.from_numpy(theirs), format.bits).numpy() == codes).all()


@pytest.mark.parametrize("vector", [16, 32, 64])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 128, 4), (3, 200, 18), (2, 257, 5)], ids=str)
def test_scales_lie_where_cutlass_reads_them_and_padding_is_zero(cpu_library, vector, shape):
    batches, rows, blocks = shape
    of_a, of_b = np.zeros((2, *shape, vector), np.int64)
    extents = batches, rows, blocks * vector
    size = cpu_library.scale_offsets(vector, *extents, of_a.ctypes, of_b.ctypes)
    scales = np.random.default_rng(0).integers(1, 255, shape, np.uint8)
    memory = ops.swizzle_scales(torch.from_numpy(scales)).flatten().numpy()
    assert len(memory) == size
    assert (memory[of_a] == scales[..., None]).all()
    assert (memory[of_b] == scales[..., None]).all()
    assert np.count_nonzero(memory) == scales.size
