"""Kernels by the names that CUTLASS's generator and profiler print."""

import difflib
import fnmatch
import hashlib
import heapq
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_cutlass.core.child import ChildError
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.builder import emitter_child
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.registry import generator
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.toolchain.cutlass import Cutlass

MAX_GLOB_LENGTH, MAX_GLOBS = 1000, 200
_MOST_KINDS, _NEAREST = 12, 3


@dataclass(frozen=True)
class Match:
    glob: str
    kernels: list[MmaKernel]
    """The sample."""
    supported: int
    unsupported: Counter[str]
    """How many more there are, by their kind."""

    def __str__(self) -> str:
        others = self.unsupported.total()
        text = f"{self.glob} matches {self.supported + others:,} of CUTLASS's kernels"
        if self.kernels:
            is_all = len(self.kernels) == self.supported
            if others:
                text += f", {self.supported:,} supported"
            text += ": taking all" if is_all else f": taking a sample of {len(self.kernels):,}"
        kinds = [f"{kind} ({count:,})" for kind, count in self.unsupported.most_common()]
        if len(kinds) > _MOST_KINDS:
            kinds[_MOST_KINDS:] = [f"and {len(kinds) - _MOST_KINDS} more kinds"]
        return f"{text}\n{others:,} not supported: {', '.join(kinds)}" if others else text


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
    matching: dict[str, Any] = {}
    for glob in globs:
        named = generator.operations(glob)
        names = fnmatch.filter(named, glob) if _has_wildcard(glob) else named.keys() & {glob}
        if not names:
            listed = "".join(f"\n  {named[x].procedural_name()}" for x in nearest(glob, named))
            if fnmatch.filter(named, f"*{glob}*"):
                listed += f"\nA glob must match a whole name: try '*{glob.strip('*')}*'."
            return f"no kernel named {glob}; the nearest names are:{listed}"
        matching |= {named[name].procedural_name(): named[name] for name in names}
    described: dict[str, Mma] = {}
    unsupported: Counter[str] = Counter()
    for name, operation in matching.items():
        try:
            described[name] = generator.describe(operation)
        except generator.Unsupported as kind:
            unsupported[str(kind)] += 1
    chosen = [generator.subject(described[x], matching[x]) for x in sample(described, most, seed)]
    glob = textwrap.shorten(", ".join(globs), 300, placeholder=" ...")
    return Match(glob, chosen, len(described), unsupported)


def sample(kernels: Mapping[str, Mma], most: int, seed: int) -> list[str]:
    """In turn from each family and target, and there from each schedule: a few have most names.

    A kernel's rank depends on its name alone, so that two releases give much the same sample.
    """

    def in_turn(names: list[str], sort: Callable[[Mma], Hashable]) -> list[str]:
        turns = itertools.zip_longest(*grouped(names, lambda name: sort(kernels[name])).values())
        return [name for turn in turns for name in turn if name]

    ranked = sorted(kernels, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    ranked = in_turn(ranked, lambda mma: (mma.operation, mma.target, mma.schedule.name))
    ranked = in_turn(ranked, lambda mma: (OPERATIONS[mma.operation].problem.families, mma.target))
    return sorted(ranked[:most])


def nearest(glob: str, names: Collection[str]) -> list[str]:
    parts = re.findall(r"[a-z0-9]+", glob)
    likely = heapq.nlargest(200, names, key=lambda name: sum(map(name.__contains__, parts)))
    return difflib.get_close_matches(glob, likely, _NEAREST, cutoff=0)
