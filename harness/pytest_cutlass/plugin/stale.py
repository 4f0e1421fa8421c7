"""A run that dies of its command line or its configuration still marks the last report as stale."""

import argparse
import contextlib
import os
import shlex
from collections.abc import Generator
from functools import partial
from pathlib import Path

import pytest

from pytest_cutlass.plugin.evidence import reports_on_tests
from pytest_cutlass.terms import BadInput

_parsed_key = pytest.StashKey[bool]()


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """No other hook comes before a mistyped option's error."""
    config = pluginmanager.get_plugin("pytestconfig")
    assert isinstance(config, pytest.Config)
    config.add_cleanup(partial(_after_an_early_end, config))


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    config.stash[_parsed_key] = True
    if reports_on_tests(config):
        _mark(config.option)
    return (yield)


def _after_an_early_end(config: pytest.Config) -> None:
    if _parsed_key in config.stash:
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--cutlass-report", type=lambda text: Path(text).expanduser())
    parser.add_argument("--cutlass-append", action="store_true")
    with contextlib.suppress(argparse.ArgumentError, ValueError):  # pytest has said what is wrong
        preset = *config.getini("addopts"), *shlex.split(os.getenv("PYTEST_ADDOPTS", ""))
        _mark(parser.parse_known_args([*preset, *map(str, config.invocation_params.args)])[0])


def _mark(option: argparse.Namespace) -> None:
    if option.cutlass_report and not option.cutlass_append:
        from pytest_cutlass.reporting.folder import mark_stale

        with contextlib.suppress(BadInput):  # a run that gets any further says why
            mark_stale(option.cutlass_report)
