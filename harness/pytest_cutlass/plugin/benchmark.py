"""pytest-benchmark's options, as far as they must be read before it starts."""

from pathlib import Path
from typing import Any

import pytest

_NEED_TIMES = "save", "autosave", "json", "compare", "compare_fail", "only"
HISTORY_RUNS = "*/[0-9]*_[0-9]*T[0-9]*Z_*.json"

wants_latest_key = pytest.StashKey[bool]()
"""`--benchmark-compare` names no run."""


def times_cases(config: pytest.Config) -> bool:
    """Whether the speed stage is on: by our options, or by those of pytest-benchmark's."""

    def given(name: str) -> bool:
        return bool(config.getoption(f"benchmark_{name}", None))

    is_off = (given("disable") and not given("enable")) or (given("skip") and not given("only"))
    return config.option.cutlass_speed or (any(map(given, _NEED_TIMES)) and not is_off)


def pytest_configure(config: pytest.Config) -> None:
    """pytest-benchmark looks in a folder named for Python, and a history has one a device."""
    option = config.option
    if not (run := config.getoption("benchmark_compare", None)):
        return
    config.stash[wants_latest_key] = run is True
    storage = Path(option.benchmark_storage.removeprefix("file://"))
    if latest := max(storage.glob(HISTORY_RUNS), key=lambda it: it.name, default=None):
        if run is True:
            option.benchmark_compare = str(latest)
        elif "/" not in run and not Path(run).is_file():
            option.benchmark_compare = f"*/{run}"


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_benchmark_compare_machine_info(machine_info: Any, compared_benchmark: Any) -> None:
    """Our cases are matched by their devices, one by one.

    pytest-benchmark would take our facts for another machine, and crash while it warned of that
    if its storage lay outside the working folder.
    """
    if "cutlass" in compared_benchmark["machine_info"]:
        compared_benchmark["machine_info"] = machine_info
