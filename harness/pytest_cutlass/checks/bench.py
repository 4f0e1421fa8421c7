"""One case's buffers on its subject's device: load them, launch, and see what was touched."""

import contextlib
import math
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pytest_cutlass.checks.trials import Trial
from pytest_cutlass.numerics.formats import Bytes, Values
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.records import Check
from pytest_cutlass.runtime.child import watched
from pytest_cutlass.runtime.device import synchronize
from pytest_cutlass.runtime.memory import CANARY, Guarded, download, soil_allocator
from pytest_cutlass.subjects.protocol import AnyCase

if TYPE_CHECKING:
    from torch import Tensor

_WRITABLE = "d", "workspace"


@dataclass(frozen=True)
class Setting:
    """What a launch finds in the memory that is not its data."""

    at_end: bool = True
    """Which end of each GPU buffer lies against unmapped pages."""
    around_inputs: int = POISON
    in_output: float | None = None
    """None for poison."""
    in_workspace: int | None = 0
    """None to keep what the last launch left."""


USUAL = Setting()


class Bench:
    """Buffers keep their addresses from one load to the next, as they do in a training loop."""

    def __init__(self, case: AnyCase) -> None:
        self.case = case
        self.subject = case.subject
        self.storage = case.subject.storage(case.problem, case.options).d
        self.memory: dict[str, Guarded] = {}
        self.output = np.empty(0, np.uint8)
        """The bytes of d after the last `run`."""
        self.launch_seconds = math.inf
        """The host's time in its quickest launch."""
        self._workspace_bytes = case.subject.workspace_bytes(case.problem, case.options)
        self._packed: weakref.WeakKeyDictionary[Trial, dict[str, Bytes]]
        self._packed = weakref.WeakKeyDictionary()

    @property
    def d(self) -> "Tensor":
        return self.memory["d"].tensor

    def run(self, trial: Trial, setting: Setting = USUAL) -> Values:
        self.load(trial, setting)
        with self.watching(Check.COMPLETES):
            self.launch(trial)
        self.output = download(self.d)
        return self.storage.decode(self.output)

    def load(self, trial: Trial, setting: Setting = USUAL) -> None:
        device = self.subject.device
        if trial not in self._packed:
            self._packed[trial] = self.subject.pack(trial.problem, self.case.options, trial.inputs)
        start = None if setting.in_output is None else np.array(setting.in_output, np.float64)
        contents = self._packed[trial] | {"d": self.storage.encode(start, gaps=CANARY)}
        if self._workspace_bytes:
            contents["workspace"] = (
                download(self.memory["workspace"].tensor)
                if setting.in_workspace is None
                else np.full(self._workspace_bytes, setting.in_workspace, np.uint8)
            )
        for name, memory in contents.items():
            if name not in self.memory:
                self.memory[name] = Guarded(len(memory), device)
            band = CANARY if name in _WRITABLE else setting.around_inputs
            self.memory[name].load(memory, band, setting.at_end)
        elements = math.prod(self.storage.shape)
        soil_allocator({4 * elements, self.storage.format.bits // 8 * elements}, device)

    def restore(self) -> None:
        """Bring back what was loaded."""
        for guarded in self.memory.values():
            guarded.restore()

    @contextlib.contextmanager
    def watching(self, check: Check) -> Iterator[None]:
        """Wrap launches: a hang, a crash or a GPU fault in here fails `check`."""
        with watched(check):
            try:
                yield
            finally:  # a fault must never be left for the next case to find
                if self.subject.device == "cuda":
                    synchronize()

    def launch(self, trial: Trial) -> None:
        tensors = {name: guarded.tensor for name, guarded in self.memory.items()}
        start = time.perf_counter()
        self.subject.launch(trial.problem, self.case.options, tensors)
        self.launch_seconds = min(self.launch_seconds, time.perf_counter() - start)

    def damage(self) -> tuple[Check, str] | None:
        """What the last `run` wrote that it should not have."""
        for name, guarded in self.memory.items():
            offset = guarded.first_change(inside_too=name not in _WRITABLE)
            if offset is None:
                continue
            if offset < 0:
                return Check.GUARDS, f"wrote {-offset:,} bytes before the start of {name}"
            if offset >= guarded.size:
                size = f"{name}, which has {guarded.size:,} bytes"
                return Check.GUARDS, f"wrote past the end of {size}: first at byte {offset:,}"
            return Check.INPUTS, f"changed its input {name}, first at byte {offset:,}"
        if len(gaps := self.storage.changed_gaps(self.output, CANARY)):
            return Check.GUARDS, f"wrote into the padding of d, first at byte {gaps[0]:,}"
        return None
