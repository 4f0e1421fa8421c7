"""Known faults: strict expected failures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pytest_cutlass.core import values
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import Parsed, within
from pytest_cutlass.core.verdicts import Check, Finding, Kind, Outcome, Verdict
from pytest_cutlass.registry.catalogue import CHECK_NAMES

Alias = tuple[str, str]
"""A generator's kernel by its name and by its description. Under the latter it shares the faults
of a kernel that is only like it, so it need not fail."""


def _read_versions(value: Any) -> SpecifierSet:
    try:
        return SpecifierSet(values.text(value))
    except InvalidSpecifier:
        raise BadInput(f"{value!r} is not a range such as '>=4.2,<4.4' or '==4.2.0'") from None


_Glob = Annotated[str, Parsed(lambda value: values.text(value).lower())]
_CHECKS = {name: name for name in CHECK_NAMES}
_Check = Annotated[str, Parsed(lambda value: lookup("check", values.text(value), _CHECKS))]


@dataclass(frozen=True)
class KnownFault:
    origin: str
    """The file and the entry."""
    cases: tuple[_Glob, ...]
    """Globs of ids. One that starts with ! excludes."""
    check: tuple[_Check, ...]
    reason: str
    message: tuple[str, ...] = ()
    """Texts that the failure must hold, so that another failure cannot hide behind this one."""
    upstream: str = ""
    versions: Annotated[SpecifierSet, Parsed(_read_versions)] = SpecifierSet()
    fixed: bool = False
    """Cancels other entries for what it covers."""
    strict: bool = True
    """False where no glob can tell the cases that fail from those that pass."""

    @classmethod
    def read(cls, table: Mapping[str, Any], origin: str) -> Self:
        schema = values.schema(KnownFault)
        table = values.known_keys(table, (name for name in schema if name != "origin"))
        for required in ("cases", "check", "reason"):
            if required not in table:
                raise BadInput(f"`{required}` is missing")
        for key, value in table.items():
            with within(key):
                table[key] = values.read(key, schema[key], value)
        if not table.get("strict", True) and "message" not in table:
            raise BadInput("with `strict = false`, only a `message` keeps other failures in sight")
        return cls(origin, **table)

    def covers(self, id: str, check: str, version: str) -> bool:
        if check not in self.check:
            return False
        is_listed = any(fnmatchcase(id.lower(), each) for each in self.cases)
        return is_listed and not self.excludes(id) and version in self.versions

    def excludes(self, id: str) -> bool:
        return any(each[0] == "!" and fnmatchcase(id.lower(), each[1:]) for each in self.cases)


def covering(
    faults: Sequence[KnownFault], id: str, check: str, version: str, alias: Alias = ("", "")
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
    finding = verdict.finding
    if finding.kind is Kind.HARNESS_ERROR:
        return verdict
    said = f"{finding}\n{diagnosis}" if verdict.check == Check.BOUND else str(finding)
    hint = ""
    for fault in covering(faults, verdict.id, verdict.check, version, alias):
        if verdict.outcome is Outcome.FAILED and all(each in said for each in fault.message):
            unnamed = [each for each in finding.symptoms if each not in "\n".join(fault.message)]
            if not unnamed:
                return verdict.excused(" ".join([*fault.reason.split(), *fault.upstream.split()]))
            hint = f'{fault.origin}, whose `message` does not say "{unnamed[0]}"'
        if fault.strict and verdict.outcome in (Outcome.PASSED, Outcome.REFUSED):
            headline = f"passed on CUTLASS {version}, and is listed as a known fault"
            advice = "if it is fixed, narrow that entry, or add one of your own with `fixed = true`"
            listed = f"{fault.origin}\n{advice}"
            stale = Finding(headline, Kind.STALE_FAULT).noting("listed", listed)
            return replace(verdict, outcome=Outcome.FAILED, finding=stale)
    return replace(verdict, finding=finding.noting("listed", hint)) if hint else verdict
