"""In place of Triton's autotuner timing its configurations, a case runs once for each."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

AUTOTUNE, TAKEN, LEFT_OUT = "autotune", "ran", "unfit"
"""The verdict that lists a case's configurations, and the labels of its notes."""


class Configuration(NamedTuple):
    kernel: str
    settings: str

    def __str__(self) -> str:
        return f"{self.kernel} with {self.settings}"


class Tuning:
    """In each round, every autotuned kernel takes its next configuration, if it has one left."""

    def __init__(self) -> None:
        self.has_launched = False
        self.fits: dict[Configuration, bool] = {}
        """Those that were tried, and whether Triton could compile and load each."""
        self.caches: defaultdict[object, dict[Any, Any]] = defaultdict(dict)
        """Each autotuner's choices in this round."""
        self._offered: set[Configuration] = set()
        self._chosen: dict[str, Configuration] = {}
        """For each kernel, the one that is new in this round."""
        self._taken: dict[str, Configuration] = {}
        """For each kernel, the first that its autotuner has settled on in this round."""

    @property
    def running(self) -> list[Configuration]:
        return [*(self._taken | self._chosen).values()]

    def rounds(self) -> Iterator[None]:
        yield
        while self._chosen and self._offered - self.fits.keys():
            for each in self.caches, self._chosen, self._taken:
                each.clear()
            yield

    def time(self, configuration: Configuration, launch: Callable[[], bool]) -> float:
        """A time that makes the autotuner choose this round's. `launch` says whether it could."""
        self._offered.add(configuration)
        if configuration not in self.fits:
            self._chosen.setdefault(configuration.kernel, configuration)
        if self._chosen.get(configuration.kernel) != configuration:
            return {True: 1, None: 2, False: math.inf}[self.fits.get(configuration)]
        fits = launch()
        if not self.fits.setdefault(configuration, fits):
            del self._chosen[configuration.kernel]
        return 0 if fits else math.inf

    def take(self, configuration: Configuration) -> None:
        """With only one to choose from, the autotuner times none."""
        self._taken.setdefault(configuration.kernel, configuration)
        self.fits.setdefault(configuration, True)
