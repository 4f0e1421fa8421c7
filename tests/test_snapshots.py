"""Users' reports, histories and known faults rest on case ids, and `compare` on data and source.

After a change that is meant, `python tests/test_snapshots.py` writes `snapshots.json` again.
"""

import hashlib
import json
import random
from functools import cache
from pathlib import Path

import pytest
from planting import Given, declared

from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.emit.builder import emitter_child
from pytest_cutlass.families.sparse.packing import Packing
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.registry.files import BUILT_IN, load_cases
from pytest_cutlass.toolchain.cutlass import find_cutlass

FILE = Path(__file__).with_name("snapshots.json")
EMITTER = "4.2.0"
DATA = "exact", "bound", "accumulator", "rounding", "operands", "specials", "scalars"
CANDIDATES = [
    ("gemm", lambda a, b, c, alpha, beta: None, {"a": "f16"}),
    ("gemm", lambda a, b: None, {"a": "s8", "contiguous": True, "multiple_of": {"k": 16}}),
    ("sparse_gemm", lambda a, b: None, {"a": "bf16", "device": "cpu"}),
    ("blockscaled_gemm", lambda a, b, scale_a, scale_b: None, {"a": "mxfp4"}),
    (
        "blockscaled_gemm",
        lambda a, b, scale_a, scale_b: None,
        {"a": "nvfp4", "scale_layout": "swizzled", "scale_padding": "zero"},
    ),
    ("conv2d", lambda x, w, stride, padding: None, {"x": "f16", "memory_format": "channels_last"}),
    ("conv3d_dgrad", lambda dy, w, shape: None, {"dy": "bf16", "filter": 3, "padding": 1}),
    ("conv2d_wgrad", lambda x, dy, shape, dilation: None, {"x": "f32", "accumulate": "f64"}),
    ("fused_gemm", lambda x, y, pad, transform: None, {"x": "f16", "transform": [None, "exp"]}),
    ("voxel_conv", lambda coords, features, weights: None, {"features": "f32"}),
]


@cache
def cases_by_subject():
    cases = load_cases(BUILT_IN)
    for operation, function, keys in CANDIDATES:
        (declaration,) = declarations(declared(function, operation, **keys))
        cases += candidate_cases(declaration, Given(FILE, "mine", "mine", function), function)
    return grouped(cases, lambda case: case.subject.id)


def digest(*parts):
    data = (part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return hashlib.sha256(b"\0".join(data)).hexdigest()[:12]


def ids(cases):
    listed = [(x.id, x.level.name, x.expect.name, x.checked, x.timed) for x in cases]
    for search in (case for case in cases if case.problem.is_search):
        choose = random.Random(0).randrange
        listed += (getattr(search.problem.case(search, choose), "id", "") for _ in range(4))
    return f"{len(cases)} cases, {digest(*listed)}"


def inputs(cases):
    """The bytes that the subject is given, on each kind of data, for one small case."""
    listed = [x for x in cases if not x.problem.is_search and not x.options.period]
    listed = [x for x in listed if x.expect is not Expect.REFUSE and not x.problem.is_empty]
    case = min(listed, key=lambda x: abs(x.problem.most_elements - 10_000), default=None)
    if case is None or case.problem.most_elements > 2**20:
        return ""
    if case.problem.operation == "compress":
        samples = [Packing.draw(case, kind) for kind in DATA[:2]]
    else:
        samples = [Sample.draw(case, kind) for kind in DATA]
    packed = (case.subject.pack(each.problem, case.options, each.inputs) for each in samples)
    return digest(*(buffers[name].tobytes() for buffers in packed for name in sorted(buffers)))


def sources():
    kernels = {id: cases[0].subject.kernel for id, cases in cases_by_subject().items()}
    with emitter_child(find_cutlass()) as child:
        emitted = {id: child.call(kernel.source) for id, kernel in kernels.items() if kernel}
    return {id: digest(source.text, *source.flags) for id, source in emitted.items()}


SNAPSHOTS = {
    "ids": lambda: {id: ids(cases) for id, cases in cases_by_subject().items()},
    "inputs": lambda: {id: inputs(cases) for id, cases in cases_by_subject().items()},
    "sources": sources,
}


@pytest.mark.parametrize("part", SNAPSHOTS)
def test_nothing_has_changed(part):
    if part == "sources" and find_cutlass().version != EMITTER:
        pytest.skip(f"the snapshot is of CUTLASS {EMITTER}")
    assert SNAPSHOTS[part]() == json.loads(FILE.read_text())[part]


if __name__ == "__main__":
    FILE.write_text(json.dumps({part: take() for part, take in SNAPSHOTS.items()}, indent=1) + "\n")
