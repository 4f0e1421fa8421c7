"""What the plugin's modules share: the run's session, and each item's task."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.plugin.benchmark import times_cases
from pytest_cutlass.plugin.xdist import rank_of

if TYPE_CHECKING:
    from pytest_cutlass.runner.session import Session
    from pytest_cutlass.runner.tasks import Task

FIXTURE, STANDALONE_FIXTURE = "cutlass_task", "cutlass_standalone"
task_key = pytest.StashKey["Task"]()
session_key = pytest.StashKey["Session"]()
_owners_key = pytest.StashKey[dict[str, str]]()


def session_of(config: pytest.Config) -> "Session":
    if session_key not in config.stash:
        from pytest_cutlass.runner.session import Session, Settings

        option = config.option
        given: Any = {x: getattr(option, f"cutlass_{x}", None) for x in Settings.__annotations__}
        given |= {
            "speed": times_cases(config),
            "applies_faults": not option.runxfail,
            "in_process": option.usepdb,
            "rank": rank_of(config),
        }
        try:
            config.stash[session_key] = Session(Settings(**given))
        except BadInput as error:
            raise pytest.UsageError(error) from None
        config.add_cleanup(config.stash[session_key].close)
    return config.stash[session_key]


def claim_ids(config: pytest.Config, ids: Iterable[str], owner: str) -> None:
    """Known faults, reports and the history know a subject by its id alone, and globs ignore case.

    Raises `BadInput`.
    """
    owners = config.stash.setdefault(_owners_key, {})
    for id in ids:
        if (first := owners.setdefault(id.lower(), owner)) != owner:
            raise BadInput(f"{first} and {owner} have the same id, {id}; rename the function")


def task_of(item: pytest.Item) -> "Task | None":
    task = item.callspec.params.get(FIXTURE) if hasattr(item, "callspec") else None
    return task if hasattr(task, "subject") else item.stash.get(task_key, None)
