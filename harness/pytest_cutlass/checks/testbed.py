"""One case's buffers on its subject's device: load them, launch, and see what was touched."""

import contextlib
import math
import time
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast

import numpy as np

from pytest_cutlass.core.child import watched
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.executors.guards import CANARY, Guarded, poison_allocator, start_download
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.oracle.product import Layout, Storage
from pytest_cutlass.subjects.subject import AnyCase, Capability


@dataclass(frozen=True)
class MemoryFill:
    """What a launch finds in the memory that is not its data."""

    at_end: bool = True
    """Which end of each GPU buffer lies against unmapped pages."""
    around_inputs: int = POISON
    in_output: float | None = None
    """None for poison."""
    in_workspace: int | None = 0
    """None to keep what the last launch left."""


USUAL, AT_START = MemoryFill(), MemoryFill(at_end=False)


class Data(Protocol):
    """What a subject is launched on."""

    @property
    def problem(self) -> Problem: ...

    @property
    def inputs(self) -> Any: ...


@dataclass
class _Contents:
    on_host: Bytes
    on_device: "Tensor | None" = None


class Testbed:
    """Buffers keep their addresses from one load to the next, as they do in a training loop.

    Processes take turns on a GPU, and each wait for it costs a turn. So a `run` waits once.
    """

    __test__ = False  # or pytest would take it for tests, wherever it is imported

    def __init__(self, case: AnyCase, launches: list[float] | None = None) -> None:
        self.case = case
        self.subject = case.subject
        self.executor = case.subject.executor
        self.storage = case.subject.storage(case.problem, case.options)
        self.outputs: Mapping[str, Layout] = self.storage.outputs
        self.written = *self.outputs, "workspace"
        self.launches = [] if launches is None else launches
        """The host's time in each launch, also of the testbeds that were made from this one."""
        self.memory: dict[str, Guarded] = {}
        self.output = np.empty(0, np.uint8)
        """The `snapshot` after the last `run`."""
        self._has_changed = False
        """The last `run` has written to an input or a band."""
        self._workspace_bytes = case.subject.workspace_bytes(case.problem, case.options)
        self._packed: weakref.WeakKeyDictionary[Data, dict[str, _Contents]]
        self._packed = weakref.WeakKeyDictionary()
        self._blank: dict[float | None, dict[str, _Contents]] = {}
        """The outputs before a launch, by what fills them."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: guarded.tensor for name, guarded in self.memory.items()}

    @property
    def is_foreign(self) -> bool:
        return Capability.FOREIGN in self.subject.capabilities

    def another(self, **changes: Any) -> "Testbed":
        """With buffers of its own, and those changes to the case."""
        return Testbed(replace(self.case, **changes), self.launches)

    def guard(self, name: str, size: int) -> Guarded:
        """A buffer whose layout is unknown here, such as scales, may not be dense."""
        layout, kernel = self.storage.matrices.get(name), self.subject.kernel
        may_use_tma = kernel is None or kernel.architecture.has_tma
        return self.executor.guarded(size, may_use_tma and not (layout and layout.is_dense))

    def snapshot(self, *more: Tensor) -> Tensor:
        """A copy of the outputs' bytes, end to end, and then of those."""
        return torch.cat([*(self.memory[name].tensor for name in self.outputs), *more])

    def parts(self, snapshot: Bytes) -> dict[str, Bytes]:
        ends = np.cumsum([self.memory[name].size for name in self.outputs])
        return dict(zip(self.outputs, np.split(snapshot, ends[:-1]), strict=True))

    def run(
        self,
        data: Data,
        fill: MemoryFill = USUAL,
        check: str = Check.COMPLETES,
        replay: Callable[[], None] | None = None,
    ) -> Bytes:
        """With `replay` in place of the subject's own launch."""
        self.load(data, fill)
        with self.watching(check):
            replay() if replay else self.launch(data)
            self._settle()
            changes = [it.changes(name not in self.written) for name, it in self.memory.items()]
            flag = torch.cat(changes).any(0, keepdim=True)
            found = start_download(self.snapshot(flag.view(torch.uint8)))
        self.output, self._has_changed = found.numpy()[:-1], bool(found.numpy()[-1])
        return self.output

    def decode(self, snapshot: Bytes) -> Operand:
        """The d of a subject that multiplies."""
        return cast(Storage, self.storage).decode(self.parts(snapshot))

    def multiply(self, data: Data, fill: MemoryFill = USUAL) -> Operand:
        return self.decode(self.run(data, fill))

    def load(self, data: Data, fill: MemoryFill = USUAL) -> None:
        workspace = self._workspace_bytes
        if data not in self._packed:
            if self.case.is_large:
                self._packed.clear()
            packed = self.subject.pack(data.problem, self.case.options, data.inputs)
            self._packed[data] = {name: _Contents(memory) for name, memory in packed.items()}
        if (value := fill.in_output) not in self._blank:
            start = None if value is None else np.array(value, np.float64)
            outputs = self.outputs.items()
            self._blank[value] = {name: _Contents(it.encode(start, CANARY)) for name, it in outputs}
        contents = self._blank[value] | self._packed[data]  # in place, d starts as c
        sizes = {name: len(each.on_host) for name, each in contents.items()}
        for name, size in (sizes | ({"workspace": workspace} if workspace else {})).items():
            if name not in self.memory:
                self.memory[name] = self.guard(name, size)
        # All before the first kernel: one between two uploads would cost a turn as well.
        sources = {name: self._upload(each) for name, each in contents.items()}
        if workspace:
            last, byte = self.memory["workspace"].tensor, fill.in_workspace
            sources["workspace"] = last if byte is None else torch.full_like(last, byte)
        for name, source in sources.items():
            band = CANARY if name in self.written else fill.around_inputs
            self.memory[name].load(source, band, fill.at_end)
        for output in self.outputs.values():
            elements = math.prod(output.shape)
            likely_sizes = {4 * elements, output.format.bits * elements // 8}
            poison_allocator(likely_sizes, self.executor.device)
        self._settle()

    def _upload(self, contents: _Contents) -> Tensor:
        """Once, unless a copy would take too much of the device's memory."""
        if self.case.is_large:
            return self.executor.upload(contents.on_host)
        if contents.on_device is None:
            contents.on_device = self.executor.upload(contents.on_host)
        return contents.on_device

    def _settle(self) -> None:
        """So that only the stream check finds work on another stream."""
        if self.is_foreign:
            self.executor.synchronize()

    def restore(self, inputs_too: bool = True) -> None:
        """Bring back what was loaded."""
        for name, guarded in self.memory.items():
            if inputs_too or name in self.written:
                guarded.restore()

    @contextlib.contextmanager
    def watching(self, check: str) -> Iterator[None]:
        """Wrap launches: a hang, a crash or a GPU fault in here fails `check`."""
        with watched(check):
            try:
                yield
            finally:  # a fault must never be left for the next case to find
                self.executor.synchronize(asleep=not self.is_foreign)

    def launch(self, data: Data) -> None:
        start = time.perf_counter()
        try:
            self.subject.launch(data.problem, self.case.options, self.tensors)
        finally:
            self.launches.append(time.perf_counter() - start)

    def digests(self, data: Data) -> tuple[str, str]:
        """A digest of the inputs of `data`, and one of the last `run`'s output."""
        inputs = sum(zlib.crc32(each.on_host.data) for each in self._packed[data].values()) % 2**32
        return f"{inputs:08x}", f"{zlib.crc32(self.output.data):08x}"

    def damage(self) -> tuple[Check, str] | None:
        """What the last `run` wrote that it should not have."""
        for name, guarded in self.memory.items() if self._has_changed else ():
            if (offset := guarded.first_change()) is None:
                continue
            if offset < 0:
                return Check.GUARDS, f"wrote {-offset:,} bytes before the start of {name}"
            if offset >= guarded.size:
                size = f"{name}, which has {guarded.size:,} bytes"
                return Check.GUARDS, f"wrote past the end of {size}: first at byte {offset:,}"
            return Check.INPUTS, f"changed its input {name}, first at byte {offset:,}"
        for name, memory in self.parts(self.output).items():
            if len(gaps := self.outputs[name].changed_gaps(memory, CANARY)):
                return Check.GUARDS, f"wrote into the padding of {name}, first at byte {gaps[0]:,}"
        return None
