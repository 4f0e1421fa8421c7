"""The variants of `kernel.cu` as candidates."""

import ctypes
import functools
import hashlib
import subprocess
from pathlib import Path

import filelock
import torch

from mutants import mutant
from pytest_cutlass.emit.builder import default_cache
from pytest_cutlass.toolchain.compiler import find_compiler

SOURCE = Path(__file__).with_name("kernel.cu")


@functools.cache
def library():
    name = hashlib.sha256(SOURCE.read_bytes()).hexdigest()
    path = default_cache() / "mutants" / f"{name}.so"
    flags = "-shared", "-Xcompiler=-fPIC", "-arch=compute_80"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            subprocess.run([*find_compiler().command, *flags, SOURCE, "-o", path], check=True)
    return ctypes.CDLL(path)


def variant(number, check=None, cause="", **promises):
    @mutant(check, cause, device="cuda", **{"deterministic": True, "capturable": True} | promises)
    def launch(a, b, d):
        tensors, extents = (a, b, d), (*d.shape, len(b))
        fields = *(t.data_ptr() for t in tensors), *extents, *(t.stride(0) for t in tensors)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if status := library().launch((ctypes.c_int64 * len(fields))(*fields), number, stream):
            raise RuntimeError(f"CUDA error {status}")

    return launch


cuda_plain = variant(0)
cuda_atomic_split_k = variant(1, deterministic=False)
cuda_atomics_called_deterministic = variant(1, "repeat", "other bits")
cuda_missing_barrier = variant(2, "*")
cuda_reads_then_masks = variant(3, "completes", "illegal address")
cuda_stores_into_the_padding = variant(4, "guards", "padding of d")
cuda_rounds_products_to_f16 = variant(5, "exact", "precision is lost")
cuda_16_bit_offsets = variant(6, "exact")
cuda_default_stream = variant(7, "stream", "not ordered on the current stream")
cuda_clears_on_the_default_stream = variant(8, "stream", deterministic=False)
cuda_synchronises = variant(9, "graph", "cannot be captured")
cuda_reads_before_the_start = variant(10, "completes", "illegal address")
cuda_escapes_a_capture = variant(11, "graph", "keeps data from the capture")
cuda_races_once_in_a_hundred = variant(12, "*", "race")
