"""What this machine has, and how to get what it lacks."""

import importlib.metadata
from collections.abc import Callable
from dataclasses import dataclass

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.core.spelling import dotted
from pytest_cutlass.executors.cuda.device import driver_release, find_gpu
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.toolchain import compiler
from pytest_cutlass.toolchain.binary import find_reader
from pytest_cutlass.toolchain.compiler import INSTALL_NVCC, MissingTool
from pytest_cutlass.toolchain.cutlass import Cutlass


@dataclass(frozen=True)
class Part:
    name: str
    text: str
    blocks_builds: bool = False


def examine(cutlass: Cutlass) -> list[Part]:
    emitter = "its own" if cutlass.emitter else "nvidia-cutlass's"
    return [
        *_hardware(),
        _tool("nvcc", _nvcc),
        _tool("host compiler", _host_compiler),
        _tool("cuobjdump", lambda: str(find_reader("cuobjdump"))),
        _tool("nvdisasm", lambda: str(find_reader("nvdisasm"))),
        Part("CUTLASS", f"{cutlass.version} at {cutlass.root}, with {emitter} emitter"),
    ]


def _hardware() -> list[Part]:
    gpu, torch = find_gpu(), importlib.metadata.version("torch")
    if not isinstance(gpu, Gpu):
        remedy = "install NVIDIA's driver; in a container, pass the GPU in (docker run --gpus all)"
        return [
            Part("GPU", "none: the gpu stage skips, and kernels are simulated"),
            Part("driver", f"{gpu.reason}; with a GPU, {remedy}"),
            Part("torch", torch),
        ]
    builds = (each.on(gpu.capability) for each in ARCHITECTURES.values())
    runs = ", ".join(each.target for each in builds if each.runs_on(gpu.capability))
    return [
        Part("GPU", f"{gpu.name}, sm{gpu.capability}; runs {runs or 'none of the targets'}"),
        Part("driver", f"{driver_release()}, for CUDA up to {dotted(gpu.cuda)}"),
        Part("torch", Cuda().why_unusable() or torch),
    ]


def _tool(name: str, describe: Callable[[], str]) -> Part:
    try:
        return Part(name, describe())
    except MissingTool as missing:
        return Part(name, str(missing), blocks_builds=True)


def _nvcc() -> str:
    nvcc = compiler.find_nvcc()
    text = f"{dotted(nvcc.version)} at {nvcc.path}"
    if newer := [name for name, each in ARCHITECTURES.items() if nvcc.version < each.first_cuda]:
        text += f"; too old for {', '.join(newer)}: run `{INSTALL_NVCC}` and set CUDACXX"
    return text


def _host_compiler() -> str:
    host = compiler.find_host_compiler()
    return f"{host.banner.partition(chr(10))[0]} at {host.path}"
