"""A back end for Triton that compiles as its NVIDIA one does, and launches on the simulator."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation, driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import get_cache_manager

from pytest_cutlass.executors.executor import DeviceFault, Skipped
from pytest_cutlass.executors.simulator.device import MOST_THREADS, WARP, Device, Launch
from pytest_cutlass.executors.simulator.interpreter import Pace, Program, Triple
from pytest_cutlass.executors.simulator.ptx import read_entry
from pytest_cutlass.executors.simulator.triton.arguments import Arguments
from pytest_cutlass.executors.simulator.triton.torch_cuda import CUDA
from pytest_cutlass.executors.simulator.triton.tuning import Configuration, Tuning

_NAME_LENGTH = 150  # of a file in Triton's cache
_run, _bench = Autotuner.run, Autotuner._bench


class Driver:
    """Serves one call of a function. Triton chooses the names of its public methods."""

    def __init__(self, device: Device, schedule: tuple[Pace, int]) -> None:
        self.utils, self._device, self._schedule = self, device, schedule
        self.has_launched = False
        self.errors: list[Exception] = []

    @contextlib.contextmanager
    def active(self, tuning: Tuning) -> Iterator[None]:
        # `set_active` could not be undone on a machine that has no GPU.
        with (
            mock.patch.object(driver, "_active", self),
            mock.patch.object(Autotuner, "run", lambda *x, **y: _run_tuned(tuning, *x, **y)),
        ):
            yield

    def stop(self, error: Exception) -> NoReturn:
        """End the case with that error, whatever the function does about it."""
        self.errors.append(error)
        raise error

    def __getattr__(self, name: str) -> NoReturn:
        self.stop(Skipped(f"not simulated: `{name}` of Triton's driver, which needs a real GPU"))

    def get_current_device(self) -> int:
        """Triton keeps its kernels by this number, so no real GPU and no other target has it."""
        return self._device.gpu.capability

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self._device.gpu.capability, WARP)

    def get_active_torch_device(self) -> torch.device:
        return CUDA

    def get_device_properties(self, device: int) -> dict[str, int]:
        gpu = self._device.gpu
        return {
            "max_shared_mem": gpu.shared_bytes,
            "max_num_regs": 2**16,
            "multiprocessor_count": gpu.sm_count,
            "warpSize": WARP,
        }

    def load_binary(self, *_: Any) -> tuple[None, None, int, int, int]:
        """With no module, a kernel asks no later driver to unload it."""
        return None, None, self._device.registers, 0, MOST_THREADS

    def unload_module(self, module: Any) -> None:
        """Python may collect a real GPU's kernel meanwhile. That one stays loaded."""

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return lambda *arguments: driver.active.launch(source, metadata, *arguments)

    def launch(self, source: Any, metadata: Any, *given: Any) -> None:
        """Between the grid and the kernel's arguments come a stream, handles and hooks."""
        (x, y, z), values = given[:3], given[9:]
        self.has_launched = True
        arguments = Arguments(self._device, metadata.tensordesc_meta)
        for (name, type), value in zip(source.signature.items(), values, strict=True):
            arguments.add(name, type, value)
        if (blocks := x * y * z * metadata.num_ctas) <= 0:
            return
        scratch = None
        if size := blocks * metadata.global_scratch_size:
            scratch = _allocation._allocator.get()(size, metadata.global_scratch_align, 0)
        arguments.add("Triton's scratch memory", "*i8", scratch)
        arguments.add("the profiler's memory", "*i8", None)
        launch = Launch(
            grid=Triple(x * metadata.num_ctas, y, z),
            block=Triple(WARP * metadata.num_warps, 1, 1),
            cluster=Triple(metadata.num_ctas, 1, 1),
            shared_bytes=metadata.shared,
            shared_limit=metadata.shared,
            large_clusters=True,
        )
        device = replace(self._device, buffers=arguments.buffers())
        try:
            program = _program(device.interpreter, metadata.hash, source.name, metadata.name)
            error = device.run(program, launch, arguments.packed, lambda: self._schedule)
        except (DeviceFault, Skipped) as ending:
            self.stop(ending)
        if error:
            raise RuntimeError(f"CUDA refuses a grid of {x} x {y} x {z}, with error {error}")


@lru_cache(maxsize=64)
def _program(interpreter: Path, key: str, function: str, entry: str) -> Program:
    if not (file := get_cache_manager(key).get_file(f"{function[:_NAME_LENGTH]}.ptx")):
        raise Skipped("not simulated: Triton has kept no PTX; unset TRITON_STORE_BINARY_ONLY")
    return Program(interpreter, read_entry(Path(file).read_text(), entry))


def _run_tuned(tuning: Tuning, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Triton prunes, calls the hooks, and launches a choice once before it counts, as on a GPU."""

    def named(config: Any) -> Configuration:
        settings = ", ".join(f"{key}={value}" for key, value in config.all_kwargs().items())
        return Configuration(tuner.base_fn.__name__, settings)

    def bench(*args: Any, config: Any, **kwargs: Any) -> float:
        launch = partial(_bench, tuner, *args, config=config, **kwargs)
        return tuning.time(named(config), lambda: math.inf not in launch())

    def once(launch: Callable[[], None], **_: Any) -> list[float]:
        launch()
        return []

    ours = {
        "cache": tuning.caches[tuner],
        "cache_results": False,
        "do_bench": once,
        "_bench": bench,
        "perf_model": None,  # it would rank them for a GPU that has a clock, and more SMs
        "prune_configs": lambda given: tuning.in_order([*Autotuner.prune_configs(tuner, given)]),
        "best_config": None,
    }
    with mock.patch.dict(vars(tuner), ours):
        try:
            result = _run(tuner, *args, **kwargs)
        finally:
            if best := tuner.best_config:
                tuning.take(named(best))
    tuner.best_config = best  # a wrapper may read it, and the next call sets it again
    return result
