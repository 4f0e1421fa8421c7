from types import SimpleNamespace

import execnet
import pytest

from pytest_cutlass.core.terms import Rank
from pytest_cutlass.executors.cuda.device import find_gpu
from pytest_cutlass.plugin.xdist import pytest_configure_node, rank_of
from pytest_cutlass.runner import worker


def test_workers_are_numbered_on_each_host():
    hosts = "popen", "ssh=a", "socket=b:1", "ssh=a", "popen", "socket=b:2", "ssh=c"
    manager = SimpleNamespace(specs=[execnet.XSpec(each) for each in hosts])
    config, ranks = SimpleNamespace(stash=pytest.Stash()), []
    for spec in manager.specs:
        gateway = SimpleNamespace(spec=spec)
        node = SimpleNamespace(gateway=gateway, nodemanager=manager, config=config, workerinput={})
        pytest_configure_node(node)
        ranks.append(rank_of(node))
    assert [each[:2] for each in ranks] == [(0, 2), (0, 2), (0, 2), (1, 2), (1, 2), (1, 2), (0, 1)]
    assert len({each.run for each in ranks}) == 1


def test_workers_take_the_visible_gpus_in_turn(monkeypatch):
    """On a made-up driver."""
    from cuda.bindings import driver

    answers = {
        "cuInit": lambda flags: (),
        "cuDeviceGetCount": lambda: (3,),
        "cuDeviceGet": lambda number: (number,),
        "cuDriverGetVersion": lambda: (13000,),
        "cuDeviceTotalMem": lambda device: (2**36,),
        "cuDeviceGetName": lambda length, device: (b"GPU\0",),
        "cuDeviceGetAttribute": lambda name, device: (9,),
    }
    for name, answer in answers.items():
        success = driver.CUresult.CUDA_SUCCESS
        monkeypatch.setattr(driver, name, lambda *a, f=answer, s=success: (s, *f(*a)))
    monkeypatch.setattr("pytest_cutlass.executors.cuda.executor.find_gpu", find_gpu.__wrapped__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,GPU-abc")
    shares = [worker._share(Rank(number, 4)) for number in range(4)]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in shares] == ["5", "2", "GPU-abc", "5"]
