"""Known faults: strict expected failures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.registry import values
from pytest_cutlass.registry.values import Reader, within

Alias = tuple[str, str]
"""A generator's kernel by its name and by its description. Under the latter it shares the faults
of a kernel that is only like it, so it need not fail."""

_read_check = values.member("check", Check)


def _read_versions(value: Any) -> SpecifierSet:
    try:
        return SpecifierSet(values.text(value))
    except InvalidSpecifier:
        raise BadInput(f"{value!r} is not a range such as '>=4.2,<4.4' or '==4.2.0'") from None


_KEYS: Mapping[str, Reader] = {
    "cases": lambda value: tuple(values.text(each).lower() for each in values.as_list(value)),
    "check": lambda value: tuple(map(_read_check, values.as_list(value))),
    "reason": values.text,
    "message": lambda value: tuple(map(values.text, values.as_list(value))),
    "upstream": values.text,
    "versions": _read_versions,
    "fixed": values.flag,
    "strict": values.flag,
}


@dataclass(frozen=True)
class KnownFault:
    origin: str
    """The file and the entry."""
    cases: tuple[str, ...]
    """Globs of ids. One that starts with ! excludes."""
    check: tuple[Check, ...]
    reason: str
    message: tuple[str, ...] = ()
    """Texts that the failure must hold, so that another failure cannot hide behind this one."""
    upstream: str = ""
    versions: SpecifierSet = SpecifierSet()
    fixed: bool = False
    """Cancels other entries for what it covers."""
    strict: bool = True
    """False where no glob can tell the cases that fail from those that pass."""

    @classmethod
    def read(cls, table: Mapping[str, Any], origin: str) -> Self:
        table = values.known_keys(table, _KEYS)
        for required in ("cases", "check", "reason"):
            if required not in table:
                raise BadInput(f"`{required}` is missing")
        for key, value in table.items():
            with within(key):
                table[key] = _KEYS[key](value)
        if not table.get("strict", True) and "message" not in table:
            raise BadInput("with `strict = false`, only a `message` keeps other failures in sight")
        return cls(origin, **table)

    def covers(self, id: str, check: Check, version: str) -> bool:
        if check not in self.check:
            return False
        is_listed = any(fnmatchcase(id.lower(), each) for each in self.cases)
        return is_listed and not self.excludes(id) and version in self.versions

    def excludes(self, id: str) -> bool:
        return any(each[0] == "!" and fnmatchcase(id.lower(), each[1:]) for each in self.cases)


def covering(
    faults: Sequence[KnownFault], id: str, check: Check, version: str, alias: Alias = ("", "")
) -> list[KnownFault]:
    """Those that list the case under CUTLASS `version`; none if one says that it is fixed."""
    found = [fault for fault in faults if fault.covers(id, check, version)]
    if (like := id.replace(*alias)) != id:
        shared = (x for x in faults if x.covers(like, check, version) and not x.excludes(id))
        found += (replace(each, strict=False) for each in shared)
    return [] if any(fault.fixed for fault in found) else found


def apply_faults(
    verdict: Verdict,
    faults: Sequence[KnownFault],
    version: str,
    alias: Alias = ("", ""),
    diagnosis: str = "",
) -> Verdict:
    """A listed failure is a known fault, and a listed pass a failure.

    `diagnosis` is the case's first failure. If that is `exact`, `bound` names no cause of its own.
    """
    if verdict.setup_fault:
        return verdict
    said = f"{verdict.detail}\n{diagnosis}" if verdict.check is Check.BOUND else verdict.detail
    hint = ""
    for fault in covering(faults, verdict.id, verdict.check, version, alias):
        if verdict.outcome is Outcome.FAILED and all(each in said for each in fault.message):
            unnamed = [each for each in verdict.symptoms if each not in "\n".join(fault.message)]
            if not unnamed:
                detail = " ".join([*fault.reason.split(), *fault.upstream.split()])
                return replace(verdict, outcome=Outcome.KNOWN_FAULT, detail=detail)
            hint = f'\nlisted  {fault.origin}, whose `message` does not say "{unnamed[0]}"'
        if fault.strict and verdict.outcome in (Outcome.PASSED, Outcome.REFUSED):
            detail = (
                f"passed on CUTLASS {version}, and is listed as a known fault\n"
                f"listed  {fault.origin}\n"
                "if it is fixed, narrow that entry, or add one of your own with `fixed = true`"
            )
            return replace(verdict, outcome=Outcome.FAILED, detail=detail, stale_fault=True)
    return replace(verdict, detail=verdict.detail + hint) if hint else verdict
