"""CUTLASS's sparse compressor as a subject."""

from pytest_cutlass.core.cases import Options
from pytest_cutlass.emit.compressor import CompressorKernel
from pytest_cutlass.numerics.formats import Bytes, Codes
from pytest_cutlass.oracle.compress import Compress
from pytest_cutlass.subjects.compiled import CompiledKernel


class Compressor(CompiledKernel[CompressorKernel]):
    """Its outputs are "values" and "metadata"."""

    def pack(self, problem: Compress, options: Options, inputs: Codes) -> dict[str, Bytes]:
        storage = self.kernel.storage(problem, options)
        return {"a": storage.encode(inputs.view(storage.format.dtype))}
