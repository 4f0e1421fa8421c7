"""Lets a function that was written for CUDA tensors take CPU ones."""

import contextlib
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from pytest_cutlass.executors.executor import Gpu, Skipped
from pytest_cutlass.numerics.storage import POISON

CUDA = torch.device("cuda", 0)
ADDRESSED: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
"""The memory of each tensor whose address was taken. A kernel may find that in a table."""

_Tensor: Any = torch.Tensor
_Operator: Any = torch._ops.OpOverload
_PROPERTIES = {
    _Tensor.device.__get__: CUDA,
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.get_device: CUDA.index,
}
_UNINITIALISED = torch.empty, torch.empty_like, torch.empty_strided, _Tensor.new_empty


class _OnTheCpu(TorchFunctionMode):
    def __init__(self, needs_a_gpu: Callable[[], NoReturn]) -> None:
        self._needs_a_gpu = needs_a_gpu

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _PROPERTIES:
            return _PROPERTIES[function]
        if function in (_Tensor.cuda, _Tensor.pin_memory):
            return args[0]
        operator = getattr(function, "default", function)
        if key := _python_kernel(operator):
            with self:  # which torch has left, for the time of this call
                return operator.redispatch(torch.DispatchKeySet(key), *args, **kwargs or {})
        if function is _Tensor.data_ptr:
            ADDRESSED.add(args[0].untyped_storage())
        if function is _Tensor.to:
            args = [_cpu(each) for each in args[:2]] + [*args[2:]]
        kwargs = {key: it for key, it in (kwargs or {}).items() if key != "pin_memory"}
        if "device" in kwargs:
            kwargs["device"] = _cpu(kwargs["device"])
        try:
            result = function(*args, **kwargs)
        except NotImplementedError:  # torch has that operator only for CUDA
            self._needs_a_gpu()
        if function in _UNINITIALISED:
            result.untyped_storage().fill_(POISON)
        return result


def _python_kernel(operator: Any) -> Any:
    """The dispatch key of a library's operator that runs Python on a GPU; None for any other."""
    if not isinstance(operator, _Operator) or operator.namespace == "aten":
        return None
    name = operator.name().replace("::", "/")
    keys = torch.DispatchKey.CUDA, torch.DispatchKey.CompositeExplicitAutograd
    return next((each for each in keys if f"{name}/{each.name}" in torch.library._impls), None)


def _cpu(argument: Any) -> Any:
    is_device = isinstance(argument, str | int | torch.device)
    return "cpu" if is_device and not str(argument).startswith("meta") else argument


@contextlib.contextmanager
def pretending(gpu: Gpu, stop: Callable[[Exception], NoReturn]) -> Iterator[None]:
    """Every tensor says that it is on that GPU. What needs a real one goes to `stop`."""

    def needs_a_gpu(*_: Any, **__: Any) -> NoReturn:
        caller = next(it for it in traceback.extract_stack()[::-1] if _is_users(it.filename))
        place = f"{Path(caller.filename).name}:{caller.lineno}"
        stop(Skipped(f"not simulated: {place} needs a real GPU: {caller.line}"))

    major, minor = divmod(gpu.capability, 10)
    properties = SimpleNamespace(
        name=gpu.name,
        major=major,
        minor=minor,
        multi_processor_count=gpu.sm_count,
        shared_memory_per_block_optin=gpu.shared_bytes,
        warp_size=32,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": CUDA.index,
        "get_device_capability": (major, minor),
        "get_device_name": gpu.name,
        "get_device_properties": properties,
        "current_stream": SimpleNamespace(cuda_stream=0, synchronize=lambda: None),
        "_exchange_device": CUDA.index,  # these two serve `with torch.cuda.device(...)`
        "_maybe_exchange_device": CUDA.index,
        "set_device": None,
        "synchronize": None,
    }
    functions: Any = {name: lambda *_, it=it, **__: it for name, it in answers.items()}
    with (
        mock.patch.multiple(torch.cuda, _lazy_init=needs_a_gpu, **functions),
        mock.patch.object(torch.cuda.Stream, "__new__", needs_a_gpu),
        mock.patch.object(torch.cuda.Event, "__new__", needs_a_gpu),
        _OnTheCpu(needs_a_gpu),
    ):
        yield


def _is_users(file: str) -> bool:
    return file != __file__ and not Path(file).is_relative_to(Path(torch.__file__).parent)
