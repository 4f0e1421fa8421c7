"""In place of Triton's autotuner timing its configurations, a case runs once for each."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

AUTOTUNE, TAKEN, UNFIT, UNTRIED = "autotune", "ran", "unfit", "untried"
"""The verdict that lists a case's configurations, and the labels of its notes."""


class Configuration(NamedTuple):
    kernel: str
    settings: str

    def __str__(self) -> str:
        return f"{self.kernel} with {self.settings}"


class Tuning:
    """In each round, every autotuned kernel takes its next configuration, if it has one left."""

    def __init__(self, most_rounds: int = 0, seed: int = 0) -> None:
        """With a limit, the seed chooses the configurations."""
        self._most_rounds, self._seed = most_rounds, seed
        self.has_launched = False
        self._fits: dict[Configuration, bool] = {}
        """Those that were tried, and whether Triton could compile and load each."""
        self.caches: defaultdict[object, dict[Any, Any]] = defaultdict(dict)
        """Each autotuner's choices in this round."""
        self._offered: dict[Configuration, None] = {}
        self._chosen: dict[str, Configuration] = {}
        """For each kernel, the one that is new in this round."""
        self._taken: dict[str, Configuration] = {}
        """For each kernel, the first that its autotuner has settled on in this round."""

    @property
    def running(self) -> list[Configuration]:
        return [*(self._taken | self._chosen).values()]

    @property
    def notes(self) -> tuple[tuple[str, str], ...]:
        """What has become of each configuration."""
        labels = {True: TAKEN, False: UNFIT, None: UNTRIED}
        return tuple((labels[self._fits.get(it)], str(it)) for it in self._offered | self._fits)

    def rounds(self) -> Iterator[int]:
        for count in itertools.count(1):
            yield count
            has_more = self._chosen and self._offered.keys() - self._fits.keys()
            if count == self._most_rounds or not has_more:
                return
            for each in self.caches, self._chosen, self._taken:
                each.clear()

    def in_order(self, configs: list[Any]) -> list[Any]:
        if not self._most_rounds:
            return configs
        return random.Random(self._seed).sample(configs, len(configs))

    def time(self, configuration: Configuration, launch: Callable[[], bool]) -> float:
        """A time that makes the autotuner choose this round's. `launch` says whether it could."""
        self._offered[configuration] = None
        if configuration not in self._fits:
            self._chosen.setdefault(configuration.kernel, configuration)
        if self._chosen.get(configuration.kernel) != configuration:
            return {True: 1, None: 2, False: math.inf}[self._fits.get(configuration)]
        fits = launch()
        if not self._fits.setdefault(configuration, fits):
            del self._chosen[configuration.kernel]
        return 0 if fits else math.inf

    def take(self, configuration: Configuration) -> None:
        """With only one to choose from, the autotuner times none."""
        self._taken.setdefault(configuration.kernel, configuration)
        self._fits.setdefault(configuration, True)
