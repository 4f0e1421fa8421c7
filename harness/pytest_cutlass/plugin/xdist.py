"""pytest-xdist's workers: each learns its place on its host, and so which GPU to take."""

import secrets
from typing import Any

import pytest

from pytest_cutlass.core.terms import Rank

_KEY = "cutlass_rank"
_run_key = pytest.StashKey[str]()


def rank_of(config: pytest.Config) -> Rank:
    return Rank(*getattr(config, "workerinput", {}).get(_KEY, ()))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    spec = node.gateway.spec
    neighbours = [each for each in node.nodemanager.specs if _host(each) == _host(spec)]
    number = next(index for index, each in enumerate(neighbours) if each is spec)
    run = node.config.stash.setdefault(_run_key, secrets.token_hex(8))
    node.workerinput[_KEY] = number, len(neighbours), run


def _host(spec: Any) -> str:
    return str(spec.ssh or spec.via or (spec.socket or "").rpartition(":")[0])
