"""Voxel convolution, 64 to 128 channels, 3x3x3, in TF32: each backend, spconv-triton and the floor.

    python benchmarks/voxel.py [COORDS ...]

It runs fVDB's four scenarios, and each file: .npy or .npz, with one array of integer [N, 3].
All are submanifold, since spconv-triton can be given no other target. It needs a GPU.
"""

import argparse
import contextlib
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from stopwatch import milliseconds

from pytest_cutlass import ops
from pytest_cutlass.core.child import Child
from pytest_cutlass.emit.builder import default_cache
from pytest_cutlass.families.voxel.sets import morton

SCENARIOS = {
    "1M, 75%": (2**20, 0.75),
    "2M, 75%": (2**21, 0.75),
    "4M, 25%": (2**22, 0.25),
    "8M, 10%": (2**23, 0.10),
}
BACKENDS = "auto", "wgmma_igemm", "pred_gather_igemm", "gather_scatter"
PEER = "spconv-triton"
IN, OUT, SIZE = 64, 128, 3


def scenario(sites, occupancy):
    """In the order of their leaves, as a voxeliser would leave them."""
    chosen = np.random.RandomState(12345).choice(sites, int(sites * occupancy), replace=False)
    return morton(np.sort(chosen))


def load(path):
    with path.open("rb") as file:
        stored = np.load(file)
        arrays = [stored] if isinstance(stored, np.ndarray) else list(stored.values())
    fitting = [it for it in arrays if it.shape[1:] == (3,) and it.dtype.kind in "iu" and len(it)]
    if len(fitting) != 1:
        found = ", ".join(f"{each.dtype} {list(each.shape)}" for each in arrays)
        raise ValueError(f"expected one array of integer [N, 3], and found {found}")
    return fitting[0].astype(np.int64)


def ours(backend, coords, features, weights):
    """The call with the topology cached, and with it built."""

    def plan():
        grid = ops.VoxelGrid(coords)
        return ops.ConvolutionPlan(grid, SIZE, target=grid, backend=backend)

    return partial(plan().execute, features, weights), lambda: plan().execute(features, weights)


def spconv(coords, features, weights):
    """Its coordinates are shifted beforehand, and that is not timed."""
    import spconv_triton
    from spconv_triton.pytorch import SparseConvTensor, SubMConv3d

    spconv_triton.constants.SPCONV_ALLOW_TF32 = True
    shifted = coords - coords.amin(0)
    indices, extents = torch.nn.functional.pad(shifted, (1, 0)), (shifted.amax(0) + 1).tolist()
    layer = SubMConv3d(IN, OUT, SIZE, bias=False, indice_key="key").cuda().eval()
    layer.weight.copy_(weights.permute(0, 2, 3, 4, 1))

    def run(known=None):
        return layer(SparseConvTensor(features, indices, extents, 1, indice_dict=known))

    known = run().indice_dict
    return lambda: run(known).features, lambda: run().features


def ceilings():
    """FLOP and bytes a millisecond, of a large product and of a large copy."""
    a, data = torch.randn(8192, 8192, device="cuda"), torch.randn(2**28, device="cuda")
    times = milliseconds({"product": lambda: a @ a.T, "copy": data.clone})
    return 2 * len(a) ** 3 / times["product"], 2 * data.nbytes / times["copy"]


@torch.no_grad()
def measure(coords):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    coords = torch.from_numpy(coords).int().cuda()
    features = torch.randn(len(coords), IN, device="cuda")
    weights = torch.randn(OUT, IN, *[SIZE] * 3, device="cuda")
    calls = {}
    for name in *BACKENDS, PEER:
        try:
            make = spconv if name == PEER else partial(ours, name)
            calls[name] = make(coords, features, weights)
        except (ImportError, ValueError) as error:
            print(f"{name} is left out: {error}")

    wide = ours("gather_scatter", coords, features.double(), weights.double())[0]()
    for name, both in calls.items():
        errors = [float((call() - wide).norm() / wide.norm()) for call in both]
        assert max(errors) < 2e-3, f"{name} is wrong: its relative errors are {errors}"
    one = torch.ones(1, 1, *[SIZE] * 3, device="cuda")
    count_inputs, _ = ours("gather_scatter", coords, torch.ones_like(features[:, :1]), one)
    pairs = float(count_inputs().double().sum())

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    output = calls["auto"][1]()
    extra = torch.cuda.max_memory_allocated() - before - output.nbytes
    flops, bandwidth = ceilings()
    moved = features.nbytes + weights.nbytes + output.nbytes
    floor = max(2 * pairs * IN * OUT / flops, moved / bandwidth)
    cached, built = ({name: both[i] for name, both in calls.items()} for i in (0, 1))
    columns = {
        "cached, device": milliseconds(cached),
        "cached, call": milliseconds(cached, hide_host=False),
        "built, call": milliseconds(built, hide_host=False),
    }
    return columns, floor, extra / len(coords), (flops / 1e9, bandwidth / 1e9)


def measure_afresh(coords, triton_cache):
    """The peer's autotuner ignores the size, and remembers in its process and on disk."""
    import voxel  # this file, under a name that a child can import

    for choice in triton_cache.rglob("*.autotune.json"):
        choice.unlink()
    child = Child([Path(__file__).parent], variables={"TRITON_CACHE_DIR": str(triton_cache)})
    with contextlib.closing(child):
        return child.call(voxel.measure, coords)


def cell(times, name):
    speed_up = f"{times[PEER] / times[name]:5.2f}x" if PEER in times else ""
    return f"{times[name]:9.3f} {speed_up:6}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path, metavar="COORDS")
    inputs = {name: partial(scenario, *each) for name, each in SCENARIOS.items()}
    for path in parser.parse_args().files:
        try:
            coords = load(path)
            ops.VoxelGrid(torch.from_numpy(coords))
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            parser.error(f"{path}: {error}")
        inputs[path.stem] = coords.copy
    if not torch.cuda.is_available():
        print("the voxel benchmark needs a GPU")
        return

    for name, make in inputs.items():
        coords = make()
        columns, floor, extra, rates = measure_afresh(coords, default_cache() / "triton")
        print(f"\n{name}: {len(coords):,} voxels; auto takes {extra:.0f} more bytes for each")
        print(f"  {'ms, and speed-up':18}", *(f"{title:>16}" for title in columns))
        for each in next(iter(columns.values())):
            print(f"  {each:18}", *(cell(times, each) for times in columns.values()))
        print("  {:18} {:9.3f}   at {:.0f} TFLOP/s and {:.2f} TB/s".format("floor", floor, *rates))


if __name__ == "__main__":
    main()
