"""Every declared candidate runs, or the run fails and names it.

pytest sees only what a test module holds by name once it is imported. A candidate that a loop has
overwritten, or that lies in a list, a class or a closure, would pass by never running.
"""

import contextlib
import os
from collections.abc import Generator, Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from pytest_cutlass.core.declaration import DECLARED, Declaration, declarations, running_module

_ADVICE = (
    "Give each a name of its own at the top level of a test module: move it out of its class, and"
    " put @candidate above any decorator that lacks functools.wraps. For several types, stack the"
    " decorators."
)
_start_key = pytest.StashKey[int]()


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.stash[_start_key] = len(DECLARED)  # an earlier run in this process has its own


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Uncollected(config))


class Uncollected:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._start = config.stash.get(_start_key, len(DECLARED))
        self._settled: set[Declaration] = set()
        """Collected, or reported, or in a module that was skipped or failed."""
        self._searched: set[pytest.Collector] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, obj: Any
    ) -> Generator[None, object, object]:
        self._searched.add(collector)
        self._settled.update(declarations(obj))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        before = len(DECLARED)
        report = yield
        if not report.passed:
            self._settled.update(DECLARED[before:])
        elif isinstance(collector, pytest.Module) and collector in self._searched:
            file = collector.path.resolve()
            if error := self._error(each for each in self._pending() if _home(each) == file):
                return pytest.CollectReport(collector.nodeid, "failed", error, [])
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session) -> None:
        """Report candidates in other modules, such as conftest.py, that no test module imports."""
        others = [each for each in self._pending() if not self._is_test_file(_home(each).name)]
        texts = list(self._test_files_left_out()) if others else []

        def may_run_there(declaration: Declaration) -> bool:
            names = declaration.module.get("__name__", "").split(".")
            return any(name.encode() in text for name in names for text in texts)

        if error := self._error(each for each in others if not may_run_there(each)):
            session.ihook.pytest_collectreport(report=pytest.CollectReport("", "failed", error, []))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """Report candidates that a fixture or a test declares, unless by importing a module."""
        __tracebackhide__ = True
        yield
        if error := self._error(it for it in self._pending() if it.module is running_module()):
            pytest.fail(error, pytrace=False)

    def _is_test_file(self, name: str) -> bool:
        return any(fnmatch(name, each) for each in self._config.getini("python_files"))

    def _test_files_left_out(self) -> Iterator[bytes]:
        """The text of those that this run has not searched. A part of a project must still run."""
        searched = {each.path for each in self._searched}
        skipped = self._config.getini("norecursedirs")
        for parent, folders, names in os.walk(self._config.rootpath):
            folders[:] = (each for each in folders if not any(fnmatch(each, it) for it in skipped))
            if "pyvenv.cfg" in names:
                folders.clear()
            files = {Path(parent, name) for name in names if self._is_test_file(name)}
            for file in files - searched:
                with contextlib.suppress(OSError):
                    yield file.read_bytes()

    def _pending(self) -> list[Declaration]:
        found = (each for each in DECLARED[self._start :] if each not in self._settled)
        return [each for each in found if each.module.get("__test__", True)]

    def _error(self, lost: Iterable[Declaration]) -> str:
        self._settled.update(lost := list(lost))
        lines = [f"@candidate {it.name}: {_call(it)} would never run" for it in lost]
        return "\n".join([*lines, _ADVICE]) if lines else ""


def _home(declaration: Declaration) -> Path:
    return Path(declaration.module.get("__file__", "")).resolve()


def _call(declaration: Declaration) -> str:
    """With its first type, which tells the turns of a loop apart."""
    name, value = next(iter(declaration.arguments.items()))
    place = f"{os.path.relpath(declaration.file)}:{declaration.line}"
    return f"the {declaration.operation} with {name}={value!r} at {place}"
