"""Kernels by the names that CUTLASS's generator and profiler print."""

import difflib
import fnmatch
import hashlib
import heapq
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_cutlass.core.child import ChildError
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.builder import emitter_child
from pytest_cutlass.emit.mma import AnyMma
from pytest_cutlass.toolchain.cutlass import Cutlass

MAX_GLOB_LENGTH, MAX_GLOBS = 1000, 200
_MOST_KINDS, _NEAREST = 12, 3


@dataclass(frozen=True)
class Match:
    glob: str
    kernels: list[AnyMma]
    """The sample."""
    supported: int
    unsupported: Counter[str]
    """How many more there are, by their kind."""

    def __str__(self) -> str:
        others = self.unsupported.total()
        text = f"{self.glob} matches {self.supported + others:,} of CUTLASS's kernels"
        if self.kernels:
            is_all = len(self.kernels) == self.supported
            text += f", {self.supported:,} supported" * bool(others)
            text += ": taking all" if is_all else f": taking a sample of {len(self.kernels):,}"
        kinds = [f"{kind} ({count:,})" for kind, count in self.unsupported.most_common()]
        if len(kinds) > _MOST_KINDS:
            kinds[_MOST_KINDS:] = [f"and {len(kinds) - _MOST_KINDS} more kinds"]
        return text + f"\n{others:,} not supported: {', '.join(kinds)}" * bool(others)


def find_kernels(cutlass: Cutlass, glob: str, most: int, seed: int) -> Match:
    """Commas separate several globs. Raises `BadInput` unless some kernel is supported."""
    if not (globs := [each.strip().lower() for each in glob.split(",") if each.strip()]):
        raise BadInput("the glob is empty")
    if max(map(len, globs)) > MAX_GLOB_LENGTH:
        raise BadInput(f"a glob is past the limit of {MAX_GLOB_LENGTH:,} characters")
    if sum(map(_has_wildcard, globs)) > MAX_GLOBS:
        raise BadInput(f"past the limit of {MAX_GLOBS} globs, not counting whole names")
    with emitter_child(cutlass) as child:
        try:
            found = child.call(_find, globs, most, seed)
        except ChildError as error:
            raise BadInput(f"CUTLASS's generator failed: {error.cause}") from None
    if isinstance(found, str):
        raise BadInput(f"CUTLASS {cutlass.version} has {found}")
    if not found.kernels:
        raise BadInput(str(found))
    return found


def _has_wildcard(glob: str) -> bool:
    return not set(glob).isdisjoint("*?[")


def _find(globs: Sequence[str], most: int, seed: int) -> Match | str:
    """Or the complaint about a glob that matches nothing."""
    from pytest_cutlass.emit import emitter, generator

    matching: dict[str, Any] = {}
    for glob in globs:
        named = generator.operations(glob)
        names = fnmatch.filter(named, glob) if _has_wildcard(glob) else [glob] * (glob in named)
        if not names:
            listed = "".join(f"\n  {named[x].procedural_name()}" for x in nearest(glob, named))
            is_part = fnmatch.filter(named, f"*{glob}*")
            hint = f"\nA glob must match a whole name: try '*{glob.strip('*')}*'." * bool(is_part)
            return f"no kernel named {glob}; the nearest names are:{listed}{hint}"
        matching |= {named[name].procedural_name(): named[name] for name in names}
    kernels: list[AnyMma] = []
    unsupported: Counter[str] = Counter()
    for operation in matching.values():
        try:
            kernels.append(generator.describe(operation))
        except generator.Unsupported as kind:
            unsupported[str(kind)] += 1
    chosen = [
        replace(each, generated=replace(each.generated, definition=emitter.emit(matching[each.id])))
        for each in sample(kernels, most, seed)
        if each.generated
    ]
    return Match(
        textwrap.shorten(", ".join(globs), 300, placeholder=" ..."),
        chosen,
        len(kernels),
        unsupported,
    )


def sample(kernels: Collection[AnyMma], most: int, seed: int) -> list[AnyMma]:
    """In turn from each family and target, and there from each schedule: a few have most names.

    A kernel's rank depends on its name alone, so that two releases give much the same sample.
    """
    ranked = sorted(kernels, key=lambda each: hashlib.sha256(f"{seed} {each.id}".encode()).digest())
    ranked = _in_turn(ranked, lambda each: (each.problem_type, each.target, each.schedule.name))
    ranked = _in_turn(ranked, lambda each: (each.problem_type.families, each.target))
    return sorted(ranked[:most], key=lambda kernel: kernel.id)


def _in_turn(kernels: list[AnyMma], sort: Callable[[AnyMma], Hashable]) -> list[AnyMma]:
    turns = itertools.zip_longest(*grouped(kernels, sort).values())
    return [each for turn in turns for each in turn if each]


def nearest(glob: str, names: Collection[str]) -> list[str]:
    parts = re.findall(r"[a-z0-9]+", glob)
    likely = heapq.nlargest(200, names, key=lambda name: sum(map(name.__contains__, parts)))
    return difflib.get_close_matches(glob, likely, _NEAREST, cutoff=0)
