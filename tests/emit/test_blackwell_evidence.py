"""What stands in for the hardware: the PTX, CUTLASS's host reference and the simulator."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.emit.configure import MmaKeys
from pytest_cutlass.families.blockscaled.kernel import DENSE_KIND, configure_block_scaled
from pytest_cutlass.numerics.formats import NVFP4
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.runner.stages import check_binary, check_on_host
from pytest_cutlass.subjects.mma import Wrapper
from pytest_cutlass.toolchain.binary import PtxMma
from pytest_cutlass.toolchain.cutlass import find_cutlass

EVERYTHING = "sm100 and sparse and blockscaled and streamk"
ENTRY = {"op": "sparse_blockscaled_gemm", "arch": "sm100", "a": "nvfp4", "d": "nvfp4"}


@pytest.fixture(scope="module")
def case(compiler):
    table = ENTRY | {"streamk": True, "shapes": "131x160x320x2", "beta": 2, "ld_pad": 1}
    ((_, (case,)),) = Entry.read(table)[0].listings()
    builder = Builder(find_cutlass(), default_cache())
    (binary,) = builder.build([case.subject.kernel], print).values()
    return replace(case, subject=replace(case.subject, built=binary))


def test_the_kernel_with_everything_passes_without_a_gpu(case, suite, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = suite("-m", EVERYTHING, "--cutlass-level=smoke")
    result.assert_outcomes(passed=14, skipped=18, xfailed=6)
    result.stdout.fnmatch_lines(
        [
            "*needs a GPU that runs sm100 code*",
            "host: CUTLASS's reference agreed with ours in 12 *",
            "sim: simulated 1 kernel in * launches, which is no evidence from hardware",
        ]
    )


def test_only_the_ptx_tells_the_sparse_kernel_from_a_dense_one(case):
    assert check_binary(case)[1].outcome is Outcome.PASSED
    dense = configure_block_scaled(DENSE_KIND, MmaKeys(Target.SM100, NVFP4))
    verdict = check_binary(replace(case, subject=replace(case.subject, kernel=dense.kernel)))[1]
    assert (verdict.check, verdict.outcome) == ("instruction", Outcome.FAILED)
    assert "should be dense mxf4nvf4 with a scale for 16 stored" in verdict.detail
    assert "which is sparse mxf4nvf4" in verdict.detail


@pytest.mark.parametrize(
    "change",
    [
        lambda name: (),
        lambda name: (name.replace("block16", "block32").replace("4X", "2X"),),
        lambda name: (name.replace("mxf4nvf4", "mxf8f6f4"),),
        lambda name: (name, name.replace("cta_group::1", "cta_group::2")),
    ],
    ids=["none", "scale vector", "kind", "a second one"],
)
def test_another_instruction_in_the_ptx_fails(case, change):
    binary = case.subject.binary
    code = replace(binary.code, ptx_mma=change(*binary.code.ptx_mma))
    subject = replace(case.subject, built=replace(binary, code=code))
    assert check_binary(replace(case, subject=subject))[1].outcome is Outcome.FAILED


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("tcgen05.mma.cta_group::2.kind::f16", ("f16", False, 0, 2)),
        ("tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block32", ("mxf4", False, 32, 1)),
        ("tcgen05.mma.sp.cta_group::1.kind::mxf8f6f4.block_scale", ("mxf8f6f4", True, 32, 1)),
        (
            "mma.sync.aligned.kind::mxf4nvf4.sp::ordered_metadata.block_scale.scale_vec::4X",
            ("mxf4nvf4", True, 16, 1),
        ),
    ],
)
def test_a_ptx_name_is_read_in_each_of_its_spellings(name, meaning):
    assert PtxMma.parse(name) == meaning


@dataclass(frozen=True)
class Mispacked(Wrapper):
    buffer: str
    change: object

    def pack(self, subject, storage, inputs):
        buffers = super().pack(subject, storage, inputs)
        return buffers | {self.buffer: self.change(buffers[self.buffer])}


def nibbles_swapped(memory):
    return memory << 4 | memory >> 4


def atoms_swapped(memory):
    return np.roll(memory, 512)


@pytest.mark.parametrize(
    ("buffer", "change"),
    [
        ("a", nibbles_swapped),
        ("b", nibbles_swapped),
        ("metadata", nibbles_swapped),
        ("c", lambda memory: np.roll(memory, 2)),
        ("scale_a", atoms_swapped),
        ("scale_b", lambda memory: np.where(memory == 0x38, 0x39, memory).astype(np.uint8)),
        ("norm", lambda memory: (1 / memory.view(np.float32)).view(np.uint8)),
    ],
)
def test_a_buffer_that_the_kernel_would_misread_fails_on_the_host(case, buffer, change):
    assert check_on_host(case)[-1].outcome is Outcome.PASSED
    subject = replace(case.subject, launcher=Mispacked(case.subject.launcher, buffer, change))
    verdict = check_on_host(replace(case, subject=subject))[-1]
    assert (verdict.check, verdict.outcome) == (Check.REFERENCE, Outcome.FAILED)
