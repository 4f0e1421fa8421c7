"""A Triton kernel's arguments as the parameters of its PTX, and the memory that they reach."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pytest_cutlass.core.deferred import ml_dtypes
from pytest_cutlass.executors.executor import Skipped
from pytest_cutlass.executors.simulator.device import Device
from pytest_cutlass.executors.simulator.triton.torch_cuda import ADDRESSED

_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_DRIVERS_TYPES = {8: 10, 9: 8, 10: 9}  # where PTX has other codes for a tensor map's elements
_TF32 = 11


class Arguments:
    def __init__(self, device: Device, descriptors: Sequence[Mapping[str, Any]] | None) -> None:
        """`descriptors` has what the compiler chose for each tensor descriptor among them."""
        self._device, self._descriptors = device, iter(descriptors or ())
        self._names: dict[int, str] = {}
        self.packed: list[bytes] = []
        """An integer has 8 bytes here, of which its parameter takes the first."""

    def add(self, name: str, type: Any, value: Any) -> None:
        if isinstance(type, tuple):
            for index, each in enumerate(type):
                self.add(f"{name}[{index}]", each, value[index])
        elif type.startswith("tensordesc"):
            self.packed.append(self._tensor_map(name, value))
            for each in *value.shape, *value.strides:
                self.add(name, "i64", each)
        elif type in _FLOATS:
            self.packed.append(np.array(value, _FLOATS[type]).tobytes())
        elif type != "constexpr":
            number = self._address(name, value) if hasattr(value, "data_ptr") else int(value or 0)
            self.packed.append((number % 2**64).to_bytes(8, "little"))

    def buffers(self) -> dict[str, range]:
        """The case's, and the function's own tensors under the names of the kernel's parameters."""
        given = self._device.buffers
        buffers = dict(given)
        for storage in ADDRESSED:
            place = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
            if place and not any(each.start in place for each in given.values()):
                names = (f"for `{name}`" for at, name in self._names.items() if at in place)
                buffers[f"the tensor {next(names, f'at {place.start:#x}')}"] = place
        return buffers

    def _address(self, name: str, tensor: Any) -> int:
        ADDRESSED.add(getattr(tensor, "base", tensor).untyped_storage())  # of `triton.reinterpret`
        self._names.setdefault(address := int(tensor.data_ptr()), name)
        return address

    def _tensor_map(self, name: str, descriptor: Any) -> bytes:
        """Triton lists extents from the outermost, and the driver from the innermost."""
        chosen = next(self._descriptors, None)
        if not chosen or chosen.get("is_im2col"):
            raise Skipped(f"not simulated: the kind of tensor descriptor that `{name}` is")
        type = _DRIVERS_TYPES.get(chosen["elem_type"], chosen["elem_type"])
        extents, rank = [*descriptor.shape][::-1], len(descriptor.shape)
        extents[0] *= 2 if chosen["fp4_padded"] else 1
        strides = [each * chosen["elem_size"] for each in descriptor.strides[-2::-1]]
        room = np.zeros(_MAP_BYTES + _MAP_ALIGNMENT, np.uint8)
        result = room[-room.ctypes.data % _MAP_ALIGNMENT :][:_MAP_BYTES]
        encode = self._device.driver_function(b"cuTensorMapEncodeTiled")
        error = ctypes.CFUNCTYPE(ctypes.c_int)(encode)(
            ctypes.c_void_p(result.ctypes.data),
            _TF32 if getattr(descriptor, "round_f32_to_tf32", False) else type,
            rank,
            ctypes.c_void_p(self._address(name, descriptor.base)),
            (ctypes.c_uint64 * rank)(*extents),
            (ctypes.c_uint64 * rank)(*strides),
            (ctypes.c_uint32 * rank)(*chosen["block_size"][::-1]),
            (ctypes.c_uint32 * rank)(*[1] * rank),
            *(0, chosen["swizzle"], 0, int(descriptor.padding == "nan")),
        )
        if error:
            shape = f"shape {[*descriptor.shape]} and strides {[*descriptor.strides]}"
            raise RuntimeError(f"CUDA refuses a tensor map for `{name}`, with {shape}")
        return result.tobytes()
