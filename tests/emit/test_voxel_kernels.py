"""What can be shown of our own kernels without a GPU."""

from dataclasses import replace
from fnmatch import fnmatch
from types import SimpleNamespace

import pytest
import torch

from pytest_cutlass.core.cases import Case, Expect, Options
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.emit import library
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.families.voxel.backends import VoxelKeys, configure_backend
from pytest_cutlass.families.voxel.problem import VoxelConv
from pytest_cutlass.numerics.formats import TF32
from pytest_cutlass.ops.kernels import Loaded
from pytest_cutlass.ops.voxel import kernels
from pytest_cutlass.ops.voxel.abi import voxel_kernel
from pytest_cutlass.ops.voxel.backends import IGEMMS, Request
from pytest_cutlass.runner.stages import check_binary, check_on_host
from pytest_cutlass.toolchain.binary import Binary
from pytest_cutlass.toolchain.cutlass import find_cutlass


@pytest.fixture(scope="module", params=IGEMMS)
def subject(request, compiler):
    subject = configure_backend(VoxelKeys(Target.SM90, TF32, request.param))
    kernel = subject.kernel
    binary = Builder(find_cutlass(), default_cache()).build([kernel], lambda *_: None)[kernel]
    assert isinstance(binary, Binary), binary
    return replace(subject, built=binary)


def test_a_backend_has_its_own_instruction_and_fails_with_only_the_others(subject):
    problem = VoxelConv("single", 32, 32, 3)
    assert {each.outcome for each in check_binary(Case(subject, problem))} == {Outcome.PASSED}
    code, own = subject.binary.code, subject.kernel.instruction
    others = {name: count for name, count in code.mma.items() if not fnmatch(name, own)}
    planted = replace(subject, built=replace(subject.binary, code=replace(code, mma=others)))
    assert others
    assert [
        v.check for v in check_binary(Case(planted, problem)) if v.outcome is Outcome.FAILED
    ] == ["instruction"]


def test_the_launcher_and_ops_have_the_same_limits(subject):
    for size in range(1, 10):
        for stride, *channels in (1, 32, 96), (2, 64, 32), (3, 32, 32), (1, 3, 5), (1, 32, 0):
            request = Request(subject.target, size, stride, "float32", *channels)
            limit = request.limit(subject.backend)
            problem = VoxelConv("single", *channels, size, stride)
            case = Case(subject, problem, expect=Expect.REFUSE if limit else Expect.ACCEPT)
            (verdict,) = check_on_host(case)
            assert verdict.outcome is (Outcome.REFUSED if limit else Outcome.PASSED), verdict


def test_the_packed_weights_fill_whole_column_tiles(subject):
    call = subject.call(VoxelConv("single", 64, 160, 5), Options(), {})
    answer = library.query(subject.binary, call, library.Context())
    columns = 3 * 64 if subject.backend == "mma_igemm" else 2 * 128
    assert answer.workspace_bytes == columns * 64 * 125 * 4


def test_ops_take_the_build_that_a_subject_names(subject, monkeypatch):
    gpu = SimpleNamespace(major=9, minor=0, multi_processor_count=7)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    device = torch.device("cuda", 99)
    named = voxel_kernel(Target.SM80), replace(subject.binary, symbol="other")
    with kernels.using(*named):
        assert kernels.kernels_for(device) == Loaded(device, *named)
    assert kernels.kernels_for(device) == Loaded(device, subject.kernel, subject.binary)
