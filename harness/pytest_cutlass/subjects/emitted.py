"""A kernel from CUTLASS's emitter as a subject."""

from dataclasses import replace

from pytest_cutlass.core.cases import Options, Reduction
from pytest_cutlass.emit.mma import AnyMma
from pytest_cutlass.emit.partition import Partition, walk
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.oracle.product import Inputs, Product, Storage
from pytest_cutlass.subjects.compiled import CompiledKernel


class EmittedKernel(CompiledKernel[AnyMma]):
    @property
    def contract(self) -> Contract:
        return self.kernel.contract

    @property
    def instruction(self) -> str:
        return self.kernel.instruction

    def storage(self, problem: Product, options: Options) -> Storage:
        return self.kernel.storage(problem, options)

    def pack(self, problem: Product, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        return self.kernel.pack(self.storage(problem, options), inputs)

    def summation(self, problem: Product, options: Options) -> Summation | None:
        assert self.gpu is not None
        whole = self.kernel.summation(self.gpu.capability)
        if self.kernel.split_k and options.splits > 1:  # each slice has an epilogue of its own
            return None
        if whole is None or not self.kernel.streamk:
            return whole
        cuts = self.partition(problem, options).cuts
        # Two parts add up to the same in either order, and the last part always comes last.
        most = max(map(len, cuts.values()), default=0)
        is_ordered = options.reduction is Reduction.DETERMINISTIC or most <= 2
        return replace(whole, cuts=cuts, tile=self.kernel.block_tile[:2]) if is_ordered else None

    def partition(self, problem: Product, options: Options, occupancy: int = 0) -> Partition:
        """Of a Stream-K kernel, with that many blocks an SM; 0 for as many as the GPU holds."""
        call = self.call(problem, options, {})
        return walk(self.binary, call, self.sm_count, occupancy, self.kernel.transposed)
