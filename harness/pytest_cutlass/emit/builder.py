"""From kernel descriptions to binaries: emit, then compile or take what was built elsewhere."""

import contextlib
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from pytest_cutlass.core.child import Child, ChildError
from pytest_cutlass.core.spelling import dotted
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.toolchain import interpreter, probe
from pytest_cutlass.toolchain.binary import Binary, NotBuilt, find_reader
from pytest_cutlass.toolchain.build import Build, Progress, Results, key
from pytest_cutlass.toolchain.compiler import INSTALL_NVCC, Compiler, MissingTool, find_compiler
from pytest_cutlass.toolchain.cutlass import Cutlass
from pytest_cutlass.toolchain.store import Answers, Store, processor_of
from pytest_cutlass.toolchain.unit import Source

Binaries = dict[Kernel, Binary | NotBuilt]
Deliver = Callable[[Binaries, int], None]
"""Given binaries as soon as they are built, and how many cores are still compiling."""


def default_cache() -> Path:
    return platformdirs.user_cache_path("pytest-cutlass")


def emitter_child(cutlass: Cutlass) -> contextlib.closing[Child]:
    """A process that imports that tree's `cutlass_library`."""
    return contextlib.closing(Child(first_on_path=[cutlass.emitter] if cutlass.emitter else []))


@dataclass(frozen=True)
class Builder:
    cutlass: Cutlass
    cache: Path
    prebuilt: Path | None = None
    run: str = ""
    """Processes that give the same name share their compile errors too."""
    cache_bytes: float = math.inf
    _answers: dict[Source, Answers] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if self.prebuilt is not None and not Store(self.prebuilt).exists():
            raise BadInput(
                f"--cutlass-prebuilt: {self.prebuilt} holds no binaries;"
                f" make them with `pytest-cutlass build --cutlass-prebuilt={self.prebuilt}`"
            )

    def build(
        self,
        kernels: Collection[Kernel],
        progress: Progress,
        deliver: Deliver = lambda binaries, busy: None,
        failing: Collection[Kernel] = (),
    ) -> Binaries:
        """The `failing` ones are expected not to compile. Raises `BadInput`."""
        if self.prebuilt is not None:
            return self._load(kernels, self.prebuilt)
        compiler = _compiler_for(kernels)
        sources, failures = self._emit(kernels)
        for kernel in sources.keys() & failing:
            hints = sources[kernel].hints._replace(alone=True, fails=True)
            sources[kernel] = replace(sources[kernel], hints=hints)

        def by_kernel(built: Results) -> Binaries:
            return {kernel: built[source] for kernel, source in sources.items() if source in built}

        build = Build(self.cutlass, compiler, self.cache, self.run, self.cache_bytes)
        try:
            built = build.run([*sources.values()], progress, lambda x, n: deliver(by_kernel(x), n))
        except OSError as error:
            raise BadInput(f"cannot build ({error}); --cutlass-cache is {self.cache}") from None
        return failures | by_kernel(built)

    def answer(
        self, probes: Sequence[Source], progress: Progress = lambda done, total: None
    ) -> probe.Results:
        """What the compiler says of users' types. Raises `BadInput`."""
        if self.prebuilt is not None:
            store, absent = _prebuilt(self.prebuilt), _absent(self.prebuilt)
            return {each: store.get_answers(key(each, self.cutlass)) or absent for each in probes}
        results = probe.answer(probes, Build(self.cutlass, _compiler_for(()), self.cache), progress)
        self._answers.update({x: it for x, it in results.items() if not isinstance(it, NotBuilt)})
        return results

    def simulator(self, progress: Progress = lambda done, total: None) -> Path:
        """The library of its interpreter. Raises `BadInput`."""
        if self.prebuilt is None:
            return interpreter.build_interpreter(self.cache, progress).library
        if isinstance(found := _prebuilt(self.prebuilt).get(interpreter.key()), Binary):
            return found.library
        raise BadInput(
            f"--cutlass-prebuilt: {self.prebuilt} holds no intact simulator of this release of"
            " pytest-cutlass; run `pytest-cutlass build` again"
        )

    def export(self, binaries: Mapping[Kernel, Binary | NotBuilt], folder: Path) -> None:
        """Add to a `--cutlass-prebuilt` folder. Errors, answers and the simulator travel too."""
        store = Store(folder)
        store.put(interpreter.key(), interpreter.build_interpreter(self.cache))
        for source, answers in self._answers.items():
            store.put_answers(key(source, self.cutlass), answers)
        for kernel, source in self._emit(binaries)[0].items():
            result = binaries[kernel]
            if isinstance(result, Binary) or not result.is_harness_error:
                store.put(key(source, self.cutlass), result)

    def _load(self, kernels: Collection[Kernel], folder: Path) -> Binaries:
        store, absent = _prebuilt(folder), _absent(folder)
        if variant := max((kernel.variant for kernel in kernels), default=0):
            absent = replace(absent, reason=f"{absent.reason}, and --cutlass-build-for=sm{variant}")
        sources, failures = self._emit(kernels)
        return failures | {
            kernel: store.get(key(source, self.cutlass)) or absent
            for kernel, source in sources.items()
        }

    def _emit(self, kernels: Collection[Kernel]) -> tuple[dict[Kernel, Source], Binaries]:
        sources = {}
        failures: Binaries = {}
        with emitter_child(self.cutlass) as child:
            for kernel in kernels:
                try:
                    sources[kernel] = child.call(kernel.source)
                except ChildError as error:
                    failures[kernel] = NotBuilt(f"CUTLASS's emitter failed: {error.cause}")
        return sources, failures


def _prebuilt(folder: Path) -> Store:
    store, ours = Store(folder), processor_of(Path(sys.executable))
    if (theirs := store.processors()) and ours not in theirs:
        raise BadInput(
            f"--cutlass-prebuilt: {folder} was built for {' and '.join(sorted(theirs))}, and"
            f" this machine is {ours}; run `pytest-cutlass build` on a machine of its kind"
        )
    return store


def _absent(folder: Path) -> NotBuilt:
    return NotBuilt(
        f"{folder} holds no intact build of it from these CUTLASS headers, these sources and this"
        " release of pytest-cutlass; run `pytest-cutlass build` with the same options as this run",
        is_harness_error=True,
    )


def _compiler_for(kernels: Collection[Kernel]) -> Compiler:
    """To skip the kernels instead would be a green run that has shown nothing."""
    compiler = find_compiler()
    for reader in ("cuobjdump", "nvdisasm"):
        find_reader(reader)
    for kernel in kernels:
        if compiler.nvcc.version < (first := kernel.architecture.first_cuda):
            raise MissingTool(
                f"sm{kernel.architecture.built_for} needs nvcc {dotted(first)} or later:"
                f" run `{INSTALL_NVCC}` and set CUDACXX to its nvcc"
            )
    return compiler
