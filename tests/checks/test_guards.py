"""Buffers lie against unmapped pages, except where Blackwell's TMA would fault on that."""

import contextlib
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from hardware import on_a_gpu

from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.child import Child, Fatal
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.cuda import executor
from pytest_cutlass.executors.cuda.device import synchronize
from pytest_cutlass.executors.cuda.pages import fenced
from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.executors.guards import CANARY, Guarded
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.files import load_cases

KIB_128 = 131_072  # from the release notes of driver 595.71.05
DENSE = 'op = "gemm"\na = "f16"\n'


@pytest.mark.parametrize(
    ("capability", "entry", "with_room"),
    [
        (100, DENSE + 'arch = "sm100"', ""),
        (100, DENSE + 'arch = "sm100"\nld_pad = 1', "a b c d"),
        (120, 'op = "gemm"\na = "e4m3"\narch = "sm120"\nld_pad = 1', "a b c d"),
        (100, 'op = "sparse_gemm"\na = "f16"\narch = "sm100"', "metadata"),
        (100, 'op = "blockscaled_gemm"\na = "nvfp4"\narch = "sm100"', "scale_a scale_b"),
        (100, DENSE + 'arch = "sm80"\nld_pad = 1', ""),
        (90, DENSE + 'arch = "sm90"\nld_pad = 1', ""),
    ],
)
def test_only_what_tma_may_take_for_not_dense_gets_room_on_blackwell(
    registry, monkeypatch, capability, entry, with_room
):
    (case,) = load_cases(registry(f'[[kernels]]\nshapes = "16x16x64"\n{entry}'))
    gpu = Gpu("made up", capability, 148, 2**18, (13, 0))
    monkeypatch.setattr(executor, "find_gpu", lambda rank: gpu)
    monkeypatch.setattr(executor, "fenced", partial(torch.empty, dtype=torch.uint8))
    monkeypatch.setattr(executor.Cuda, "device", "cpu")
    monkeypatch.setattr(executor.Cuda, "upload", Cpu.upload)
    monkeypatch.setattr(type(case.subject), "workspace_bytes", lambda *_: 0)
    testbed = Testbed(case)
    testbed.load(Sample.draw(case, Check.EXACT))
    mapped = {name: len(each._region) - each._start for name, each in testbed.memory.items()}
    assert sorted(name for name, size in mapped.items() if size >= KIB_128) == with_room.split()


def touch(least_mapped, offset, at_end=True):
    """Writes one byte at that offset from a small buffer's start. Where do the guards see it?"""
    guarded = Guarded(48, fenced, is_fenced=True, least_mapped=least_mapped)
    guarded.load(torch.zeros(48, dtype=torch.uint8, device="cuda"), CANARY, at_end)
    longer = guarded.tensor.__cuda_array_interface__ | {"shape": (offset + 1,)}
    torch.as_tensor(SimpleNamespace(__cuda_array_interface__=longer), device="cuda")[-1:].fill_(1)
    synchronize()
    return guarded.first_change() if guarded.changes(inside_too=False).any() else None


@on_a_gpu
def test_the_room_is_mapped_and_watched_and_then_the_fence_begins():
    with contextlib.closing(Child()) as child:
        for offset in 48, KIB_128 - 1:
            assert child.call(touch, KIB_128, offset) == offset
            assert child.call(touch, KIB_128, offset, False) == offset
        for least_mapped, offset in (KIB_128, KIB_128), (1, 48):
            with pytest.raises(Fatal, match="illegal address"):
                child.call(touch, least_mapped, offset)
