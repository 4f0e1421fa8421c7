"""A simulated GPU for a user's function."""

import contextlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_cutlass.arch.record import Architecture
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.terms import Target
from pytest_cutlass.executors.executor import Skipped
from pytest_cutlass.executors.simulator.executor import Simulator
from pytest_cutlass.executors.simulator.triton.tuning import Tuning

_REGISTERS = 128  # a guess, which decides only how many blocks run at a time


@dataclass(frozen=True, kw_only=True)
class TritonSimulator(Simulator):
    most_configurations: int = 0
    """Of an autotuned kernel, in one case; 0 for all."""
    tuning: Tuning = field(default_factory=Tuning, compare=False)
    """Set for each case."""

    @property
    def target(self) -> Target:
        return Target(f"sm{self.capability}")

    def why_absent(self, architecture: Architecture | None) -> str:
        if importlib.util.find_spec("triton"):
            return ""
        return "`simulate=` needs Triton: pip install 'pytest-cutlass[triton]'"

    @contextlib.contextmanager
    def calling(self, tensors: Tensors) -> Iterator[None]:
        from pytest_cutlass.executors.simulator.triton.driver import Driver
        from pytest_cutlass.executors.simulator.triton.torch_cuda import pretending

        driver = Driver(self._device(tensors, _REGISTERS), self.schedules.take())
        try:
            with driver.active(self.tuning), pretending(self.gpu, driver.stop):
                yield
        finally:  # the function may have caught it, or made another error of it
            if driver.errors:
                raise driver.errors[0] from None
        self.tuning.has_launched |= driver.has_launched
        if not self.tuning.has_launched:
            raise Skipped("not simulated: the function launched no Triton kernel")
