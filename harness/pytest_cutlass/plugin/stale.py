"""However early a run ends, the report that it leaves behind cannot pass for its own."""

import argparse
import contextlib
import os
import shlex
from collections.abc import Generator
from functools import partial
from pathlib import Path

import pytest

from pytest_cutlass.plugin.evidence import reports_on_tests

_parsed_key = pytest.StashKey[bool]()


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """No other hook comes before a mistyped option's error."""
    config = pluginmanager.get_plugin("pytestconfig")
    assert isinstance(config, pytest.Config)
    config.add_cleanup(partial(_after_an_early_end, config))


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.cutlass_report and reports_on_tests(config):
        from pytest_cutlass.plugin.reports import Reports

        config.pluginmanager.register(Reports(config))


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    config.stash[_parsed_key] = True
    if not ((folder := config.option.cutlass_report) and reports_on_tests(config)):
        return (yield)
    from pytest_cutlass.plugin.reports import finished_key
    from pytest_cutlass.report.folder import mark_stale, note_failed_start

    if not config.option.cutlass_append:
        mark_stale(folder)
    try:
        return (yield)
    finally:
        if config.option.cutlass_append and finished_key not in config.stash:
            note_failed_start(folder)


def _after_an_early_end(config: pytest.Config) -> None:
    if _parsed_key in config.stash:
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--cutlass-report", type=lambda text: Path(text).expanduser())
    parser.add_argument("--cutlass-append", action="store_true")
    with contextlib.suppress(argparse.ArgumentError, ValueError):  # pytest has said what is wrong
        preset = *config.getini("addopts"), *shlex.split(os.getenv("PYTEST_ADDOPTS", ""))
        option, _ = parser.parse_known_args([*preset, *map(str, config.invocation_params.args)])
        if option.cutlass_report:
            from pytest_cutlass.report.folder import mark_stale, note_failed_start

            (note_failed_start if option.cutlass_append else mark_stale)(option.cutlass_report)
