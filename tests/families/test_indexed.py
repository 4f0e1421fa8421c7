import numpy as np
import pytest

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.files import load_cases

ENTRY = '[[kernels]]\nop = "gemm"\narch = "sm80"\na = "f32"\n'


@pytest.mark.parametrize("shape", ["5x7x3", "5x7x3x2", "0x7x3", "5x0x3"])
def test_a_kernel_that_follows_the_indices_gets_the_answer_and_leaves_the_gaps(registry, shape):
    keys = f'gather = "ab"\nscatter = true\nbeta = 2\nld_pad = 1\nshapes = "{shape}"'
    (case,) = load_cases(registry(ENTRY + keys))
    sample, storage = (
        Sample.draw(case, Check.EXACT),
        case.subject.storage(case.problem, case.options),
    )
    buffers = case.subject.pack(sample.problem, case.options, sample.inputs)
    rows, columns, scattered = (buffers[f"index_{name}"].view(np.int32) for name in "abd")
    memory = storage.d.encode(gaps=0xA5)
    a, b, c, d = (each.view(np.float32) for each in (*map(buffers.get, "abc"), memory))

    def at(name, *place):
        return np.dot(storage.matrices[name].strides, place)

    for batch, i, j in np.ndindex(*case.problem.view):
        terms = (a[at("a", batch, rows[i], k)] * b[at("b", batch, k, columns[j])] for k in range(3))
        d[at("d", batch, scattered[i], j)] = sum(terms) + 2 * c[at("c", batch, scattered[i], j)]
    assert np.array_equal(storage.d.decode(memory), sample.reference.values)
    assert not len(storage.d.changed_gaps(memory, 0xA5))
    if not case.problem.is_empty:
        assert list(rows) != sorted(rows)
        unused = min(set(range(6)) - set(scattered))
        d[at("d", 0, unused, 0)] = 1
        assert len(storage.d.changed_gaps(memory, 0xA5))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('gather = "a"\nlayout = "nnt"', "an index cannot have layout = nnt"),
        ('scatter = true\nlayout = "tnn"', "an index cannot have layout = tnn"),
        ('split_k = true\nd = "f16"', "split_k cannot have d = f16"),
        ('splits = 2\nshapes = "8x8x64"', "needs a kernel with streamk = true, or split_k = true"),
        ('split_k = true\nsplits = 2\nshapes = "8x8x64x2"', "only 1 with batches"),
        ('flags = "-DX; rm"', "cannot have flags"),
    ],
)
def test_a_choice_that_cannot_be_says_why(registry, keys, message):
    with pytest.raises(BadInput, match=message):
        load_cases(registry(ENTRY + keys))
