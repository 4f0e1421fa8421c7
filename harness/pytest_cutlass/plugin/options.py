"""Command-line options and markers."""

import argparse
import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_cutlass.core.terms import MAX_SAMPLE, BadInput, Family, Level, Simulate, Stage, Target

DEFAULT_TIMEOUT = 60.0
_REPEATED_OPTIONS = {
    "--cutlass-cases": "a registry file or folder, in place of the built-in one; may be repeated",
    "--cutlass-faults": "a file or folder of more known faults; may be repeated",
}
_PATH_OPTIONS = {
    **_REPEATED_OPTIONS,
    "--cutlass-dir": "a CUTLASS source tree to test (default: the nvidia-cutlass package)",
    "--cutlass-cache": "the build cache (default: pytest-cutlass in the user's cache folder)",
    "--cutlass-prebuilt": "run binaries from `pytest-cutlass build`, with no compiler",
}
_OUTPUT_OPTIONS = {
    "--cutlass-report": "write report.json, report.md and report.html into this folder",
    "--cutlass-history": "time the cases, judge them against this folder, and add them to it",
}
_CONFIGURATION_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_SANITIZERS = "memcheck", "racecheck", "synccheck", "initcheck"
_MAX_TIMEOUT, _MAX_WORKERS, _MAX_CACHE_GIB, _MAX_SOAK = 86_400, 256, 100_000, 10**9


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cutlass", "CUTLASS conformance (write paths as --option=PATH)")

    def add(usage: str, read: Callable[[str], Any], help: str, **more: Any) -> None:
        name, metavar = usage.split()
        group.addoption(name, type=read, metavar=metavar, help=help, **more)

    help = "how much to run: smoke, standard (the default) or nightly"
    add("--cutlass-level LEVEL", _level, help, default=Level.STANDARD)

    for name, help in (_PATH_OPTIONS | _OUTPUT_OPTIONS).items():
        add(f"{name} PATH", _path, help, action="append" if name in _REPEATED_OPTIONS else "store")

    help = "kernels by CUTLASS's own names, in place of the registry; may be repeated"
    add("--cutlass-kernels GLOB", str, help, action="append", default=[])

    help = "the most kernels to take of those (default: 8, 32 or 160, by the level)"
    add("--cutlass-sample N", _between(1, MAX_SAMPLE), help)

    help = "compile for sm103 (B300), sm110 (Thor) or sm121 (DGX Spark) (default: for this GPU)"
    add("--cutlass-build-for GPU", _capability, help, default=0)

    help = "simulate kernels: always, never or auto (the default: those that no GPU here runs)"
    add("--cutlass-simulate WHEN", _simulate, help, default=Simulate.AUTO)

    help = "how many cases to check at once (default: up to 20, as the machine allows)"
    add("--cutlass-workers N", _between(1, _MAX_WORKERS), help)

    help = "past this size, the cache drops what was used longest ago (default: 4)"
    add("--cutlass-cache-size GIB", _between(0, _MAX_CACHE_GIB), help, default=4)

    help = "fail unless a case of that target ran, and not in simulation; may be repeated"
    add("--cutlass-require ARCH", _targets, help, action="extend", default=[])

    add("--cutlass-seed N", int, "draw other data (default: 0)", default=0)

    help = "launch each case that many times more, against rare races (default: by the level)"
    add("--cutlass-soak N", _between(0, _MAX_SOAK), help)

    help = f"how long one launch may take before it is a hang (default: {DEFAULT_TIMEOUT:g})"
    add("--cutlass-timeout SECONDS", _seconds, help, default=DEFAULT_TIMEOUT)

    help = "run the worker under this tool of compute-sanitizer"
    group.addoption("--cutlass-sanitizer", choices=_SANITIZERS, help=help)

    help = "add to the report that the folder holds"
    group.addoption("--cutlass-append", action="store_true", help=help)
    group.addoption("--cutlass-speed", action="store_true", help="run the speed stage too")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    for target in Target:
        if target.is_architecture:
            config.addinivalue_line("markers", f"{target}: CUTLASS kernels built for {target}")
    for family in (each for each in Family if each is not Family.EMULATED):
        config.addinivalue_line("markers", f"{family}: the {family} family of CUTLASS cases")
    for stage in Stage:
        config.addinivalue_line("markers", f"{stage}: the {stage} stage of CUTLASS cases")
    option = config.option
    option.cutlass_speed |= bool(option.cutlass_history)
    if option.cutlass_append and not option.cutlass_report:
        raise pytest.UsageError("--cutlass-append needs a --cutlass-report to add to")
    if option.cutlass_kernels and option.cutlass_cases:
        raise pytest.UsageError(
            "--cutlass-kernels and --cutlass-cases each replace the registry; to have both, give"
            " the file an entry with `name`"
        )
    if option.cutlass_sample and not option.cutlass_kernels:
        raise pytest.UsageError("--cutlass-sample needs --cutlass-kernels to take a sample of")


def replaces_registry(config: pytest.Config) -> str:
    """The option that does; empty if none."""
    return next(filter(config.getoption, ("--cutlass-cases", "--cutlass-kernels")), "")


def given_paths(config: pytest.Config) -> dict[str, list[Path]]:
    given = {name: config.getoption(name) for name in _PATH_OPTIONS}
    return {name: it if name in _REPEATED_OPTIONS else [it] for name, it in given.items() if it}


@pytest.hookimpl(tryfirst=True)  # before a foreign tree's conftest.py is imported
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """pytest finds its rootdir before it knows our options, and takes their paths for tests."""
    here, known = early_config.invocation_params.dir, early_config.known_args_namespace
    if known.rootdir or known.inifilename:
        return
    for option, value in itertools.pairwise(args):
        if option in _PATH_OPTIONS | _OUTPUT_OPTIONS and (here / value).exists():
            tests = [(here / each.partition("::")[0]).resolve() for each in known.file_or_dir]
            tests = [each for each in tests if each.exists()] or [here]
            if any(_misplaced(early_config, each) for each in tests):
                raise pytest.UsageError(
                    f"pytest took {value} for a test path, and so uses the configuration of"
                    f" {early_config.rootpath} as its rootdir; write {option}={value}"
                )


def _misplaced(config: pytest.Config, tests: Path) -> bool:
    """Whether the rootdir is foreign to `tests`, or lies above their own configuration."""
    root = config.rootpath.resolve()
    passed = (folder for folder in (tests, *tests.parents) if root in folder.parents)
    return not tests.is_relative_to(root) or (
        config.inipath is None
        and any((folder / name).is_file() for folder in passed for name in _CONFIGURATION_FILES)
    )


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser().absolute()  # a shell leaves the ~ in --option=~/path


def _between(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most:,}")
        return int(text)

    return read


@contextlib.contextmanager
def _as_argument_error() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise argparse.ArgumentTypeError(error) from None


@_as_argument_error()
def _level(text: str) -> Level:
    from pytest_cutlass.core.spelling import parse_level

    return parse_level(text)


@_as_argument_error()
def _simulate(text: str) -> Simulate:
    from pytest_cutlass.core.spelling import lookup

    return lookup("choice", text, {each.value: each for each in Simulate})


@_as_argument_error()
def _targets(text: str) -> list[Target]:
    from pytest_cutlass.arch import parse_target

    return [parse_target(each) for each in text.split(",")]


@_as_argument_error()
def _capability(text: str) -> int:
    from pytest_cutlass.arch import parse_capability

    return parse_capability(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= _MAX_TIMEOUT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time above 0, up to {_MAX_TIMEOUT} s")
    return float(text)
