"""Compile many kernels: only those not cached, in parallel, each failing alone."""

import contextlib
import hashlib
import json
import math
import platform
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import filelock

from pytest_cutlass.toolchain import machine, processes
from pytest_cutlass.toolchain.binary import Binary, NotBuilt
from pytest_cutlass.toolchain.compiler import Compiler
from pytest_cutlass.toolchain.cutlass import Cutlass
from pytest_cutlass.toolchain.plan import LEAST_BYTES, plan_units
from pytest_cutlass.toolchain.store import FORMAT_VERSION, Store, writable_folder, write_whole
from pytest_cutlass.toolchain.unit import CompileError, Source, Unit

Results = dict[Source, Binary | NotBuilt]
Progress = Callable[[int, int], None]
"""Told how many kernels are done, and of how many that need compiling."""


def key(source: Source, cutlass: Cutlass, compiler: Compiler | None = None) -> str:
    """Without a compiler: the key of a binary that any machine of this kind may have built."""
    identity = compiler and compiler.identity
    parts = [FORMAT_VERSION, platform.machine(), source.recipe(cutlass), identity]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass
class Build:
    cutlass: Cutlass
    compiler: Compiler
    cache: Path
    run_name: str = ""
    """Processes that give the same name do not repeat each other's failures."""
    cache_bytes: float = math.inf

    def __post_init__(self) -> None:
        self._store, self._stop = Store(self.cache), threading.Event()

    def run(
        self,
        sources: Sequence[Source],
        progress: Progress,
        deliver: Callable[[Results, int], None] = lambda results, busy: None,
    ) -> Results:
        """`deliver` gets each result as soon as there is one, and how many cores are still busy.

        Raises `BadInput` or `OSError`.
        """
        results = self._cached(sources)
        missing = [source for source in sources if source not in results]
        if not missing:
            deliver(results, 0)
            return results
        writable_folder("--cutlass-cache", self._store.folder)
        jobs = machine.parallel_jobs(LEAST_BYTES)
        units = plan_units(missing, jobs, machine.free_bytes() // jobs)
        cached = len(results)
        progress(0, len(missing))
        with processes.termination_as_interrupt(), ThreadPoolExecutor(jobs) as pool:
            try:
                futures = [pool.submit(self._obtain, unit) for unit in units]
                deliver(results, min(len(units), jobs))
                for done, future in enumerate(as_completed(futures), start=1):
                    deliver(future.result(), min(len(units) - done, jobs))
                    results |= future.result()
                    progress(len(results) - cached, len(missing))
            except BaseException:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                raise
        self._store.prune(self.cache_bytes)
        return results

    def key(self, source: Source) -> str:
        return key(source, self.cutlass, self.compiler)

    def failure(self, unit: Unit, error: CompileError) -> NotBuilt:
        """Only an expected error in the kernel's own code is cached: other causes may pass."""
        source = unit.sources[0]
        kept = self._kept(source)
        unit.keep(kept, error)
        reason = f"{error.first_error}\nsource, command and log: {kept}"
        if error.lacked_room:
            reason = f"the compiler was killed, or ran out of memory or disk: {reason}"
        elif source.hints.fails and error.blames(source):
            self._store.put(self.key(source), NotBuilt(reason))
        elif self.run_name:
            write_whole(kept / self.run_name, reason.encode())
        return NotBuilt(reason, is_harness_error=error.lacked_room)

    def _cached(self, sources: Sequence[Source]) -> Results:
        results: Results = {}
        for source in sources:
            binary = self._store.get(name := self.key(source))
            if isinstance(binary, Binary):
                results[source] = binary
                self._store.renew(name, binary)
            elif binary and self._kept(source).exists():
                results[source] = binary
            elif self.run_name and (note := self._kept(source) / self.run_name).exists():
                results[source] = NotBuilt(note.read_text())
        return results

    def _kept(self, source: Source) -> Path:
        return self._store.folder / "failures" / self.key(source)[:16]

    def _obtain(self, sources: Sequence[Source]) -> Results:
        with contextlib.ExitStack() as locks:
            # Always in one order, so that two processes never wait for each other.
            for name in sorted(map(self.key, sources)):
                locks.enter_context(self._locked(name))
            results = self._cached(sources)  # by whoever held the locks
            missing = [each for each in sources if each not in results]
            is_whole = sources[0].hints.alone or sources[0].program
            return results | self._compile(missing, trims=not is_whole)

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        lock = filelock.FileLock(self._store.folder / "locks" / name)
        while not lock.is_locked:
            if self._stop.is_set():
                raise processes.Stopped
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(timeout=processes.POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    def _compile(self, sources: Sequence[Source], trims: bool) -> Results:
        if not sources:
            return {}
        unit = Unit(sources, self.cutlass, self.compiler, trims)
        try:
            with tempfile.TemporaryDirectory(prefix="pytest-cutlass-") as folder:
                binaries = unit.compile(Path(folder), self._stop)
                return {
                    source: self._store.put(self.key(source), binary)
                    for source, binary in zip(sources, binaries, strict=True)
                }
        except CompileError as caught:
            error = caught
        blamed = [source for source in sources if error.blames(source)]
        is_too_large = error.lacked_room and len(sources) > 1
        if trims and len(blamed) in (0, len(sources)) and not is_too_large:
            return self._compile(sources, trims=False)
        if len(sources) == 1:
            return {sources[0]: self.failure(unit, error)}
        # Only an error in a unit of its own, with every header, counts against a kernel.
        if not blamed:
            return self._compile(sources[::2], trims) | self._compile(sources[1::2], trims)
        results = self._compile([each for each in sources if each not in blamed], trims)
        for source in blamed:
            results |= self._compile([source], trims=False)
        return results
