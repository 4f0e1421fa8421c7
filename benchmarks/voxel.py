"""A 3x3x3 voxel convolution, forward and as a training step, beside spconv-triton and the floor.

    python benchmarks/voxel.py [--backends] [COORDS ...]

It runs fVDB's four scenarios, and each file: .npy or .npz, with one array of integer [N, 3].
All are submanifold, since spconv-triton can be given no other target. It needs a GPU.
"""

import argparse
import contextlib
import hashlib
import importlib.util
import shutil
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
from pytest_cutlass.report.wording import table

SCENARIOS = {
    "1M, 75%": (2**20, 0.75),
    "2M, 75%": (2**21, 0.75),
    "4M, 25%": (2**22, 0.25),
    "8M, 10%": (2**23, 0.10),
}
SETTINGS = {
    f"{name} {cin} to {cout}": (dtype, cin, cout)
    for cin, cout in ((64, 128), (16, 16))
    for name, dtype in (("f16", torch.float16), ("tf32", torch.float32))
}
BACKENDS = "wgmma_igemm", "mma_igemm", "pred_gather_igemm", "gather_scatter"
PEER = "spconv-triton"
CHOICES = "*.autotune.json"
SIZE = 3
COLUMNS = {
    "cached, device": (True, True),
    "cached, loop": (True, False),
    "built, loop": (False, False),
}
"""Whether the topology is cached, and whether the host's time is hidden."""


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
    """A function of whether to use the cached topology, and its operands."""

    def plan():
        grid = ops.VoxelGrid(coords)
        return ops.ConvolutionPlan(grid, SIZE, target=grid, backend=backend)

    known = plan()
    return lambda cached: (known if cached else plan()).execute(features, weights), weights


def spconv(coords, features, weights):
    """Its coordinates are shifted beforehand, and that is not timed."""
    import spconv_triton
    from spconv_triton.pytorch import SparseConvTensor, SubMConv3d

    spconv_triton.constants.SPCONV_ALLOW_TF32 = True
    shifted = coords - coords.amin(0)
    indices, extents = torch.nn.functional.pad(shifted, (1, 0)), (shifted.amax(0) + 1).tolist()
    layer = SubMConv3d(*weights.shape[1::-1], SIZE, bias=False, indice_key="key").to(weights)
    layer.weight.detach().copy_(weights.detach().permute(0, 2, 3, 4, 1))

    def run(known=None):
        return layer(SparseConvTensor(features, indices, extents, 1, indice_dict=known))

    known = run().indice_dict
    return lambda cached: run(known if cached else None).features, layer.weight


def passes(make, coords, features, weights, upstream):
    """The forward pass and the training step, as functions of whether the topology is cached."""
    run, own_weights = make(coords, features, weights)

    def step(cached):
        output = run(cached)
        return output, *torch.autograd.grad(output, (features, own_weights), upstream)

    return {"forward": torch.no_grad()(run), "step": step}


def ceilings(dtype):
    """FLOP and bytes a millisecond, of a large product and of a large copy."""
    a, data = torch.randn(8192, 8192, device="cuda").to(dtype), torch.randn(2**28, device="cuda")
    times = milliseconds({"product": lambda: a @ a.T, "copy": data.clone})
    return 2 * len(a) ** 3 / times["product"], 2 * data.nbytes / times["copy"]


def check(name, found, right):
    """The peer's weights have their input channels last."""
    found = *found[:2], found[2].movedim(-1, 1) if name == PEER else found[2]
    errors = [float((x - y).detach().norm() / y.norm()) for x, y in zip(found, right, strict=True)]
    assert max(errors) < 2e-3, f"{name} is wrong: its relative errors are {errors}"


def measure(coords, names):
    """The rows of a table."""
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    coords, rows = torch.from_numpy(coords).int().cuda(), []
    ones = (torch.ones(shape, device="cuda") for shape in ((len(coords), 1), (1, 1, *[SIZE] * 3)))
    pairs = float(ours("gather_scatter", coords, *ones)[0](cached=True).double().sum())
    rates = {dtype: ceilings(dtype) for dtype in (torch.float16, torch.float32)}
    makers = {name: spconv if name == PEER else partial(ours, name) for name in names}
    for setting, (dtype, cin, cout) in SETTINGS.items():
        shapes = (len(coords), cin), (cout, cin, *[SIZE] * 3), (len(coords), cout)
        tensors = [torch.randn(each, device="cuda").to(dtype).requires_grad_() for each in shapes]
        wide = passes(partial(ours, "gather_scatter"), coords, *(it.double() for it in tensors))
        right = [each.detach() for each in wide["step"](cached=True)]
        calls = {name: passes(make, coords, *tensors) for name, make in makers.items()}
        for name, each in calls.items():
            check(name, each["step"](cached=True), right)
        flops, bandwidth = rates[dtype]
        floor = max(2 * pairs * cin * cout / flops, sum(it.nbytes for it in tensors) / bandwidth)
        for work, products in ("forward", 1), ("step", 3):
            cells = []
            for cached, hide_host in COLUMNS.values():
                turns = {name: partial(each[work], cached) for name, each in calls.items()}
                cells.append(milliseconds(turns, hide_host))
            for name in names:
                shown = [f"{it[name]:.3f} {speed_up(it, name)}" for it in cells]
                rows.append([setting, work, name, *shown, f"{products * floor:.3f}"])
    return rows


def speed_up(times, name):
    return f"({times[PEER] / times[name]:.2f}x)" if PEER in times and name != PEER else ""


def measure_afresh(coords, names, cache):
    """The peer's autotuner ignores the size, so each input has its own process and choices."""
    import voxel  # this file, under a name that a child can import

    kernels, choices = cache / "kernels", cache / hashlib.sha256(coords.tobytes()).hexdigest()
    for choice in kernels.rglob(CHOICES):
        choice.unlink()
    choices.mkdir(parents=True, exist_ok=True)
    shutil.copytree(choices, kernels, dirs_exist_ok=True)
    child = Child([Path(__file__).parent], variables={"TRITON_CACHE_DIR": str(kernels)})
    with contextlib.closing(child):
        rows = child.call(voxel.measure, coords, names)
    for choice in kernels.rglob(CHOICES):
        shutil.copytree(choice.parent, choices / choice.parent.name, dirs_exist_ok=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path, metavar="COORDS")
    parser.add_argument("--backends", action="store_true", help="time each beside auto")
    arguments = parser.parse_args()
    inputs = {name: partial(scenario, *each) for name, each in SCENARIOS.items()}
    for path in arguments.files:
        try:
            coords = load(path)
            ops.VoxelGrid(torch.from_numpy(coords))
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            parser.error(f"{path}: {error}")
        inputs[path.stem] = coords.copy
    if not torch.cuda.is_available():
        print("the voxel benchmark needs a GPU")
        return

    names = ["auto", *(BACKENDS if arguments.backends else ())]
    if importlib.util.find_spec("spconv_triton"):
        names.append(PEER)
    for name, make in inputs.items():
        coords = make()
        rows = measure_afresh(coords, names, default_cache() / "triton")
        print(f"\n{name}: {len(coords):,} voxels; ms, and the speed-up over {PEER}")
        print(*table([["", "", "", *COLUMNS, "floor"], *rows]), sep="\n", flush=True)


if __name__ == "__main__":
    main()
