"""A user's type as a subject: our kernel of the same description, with theirs in its place."""

from dataclasses import dataclass, replace
from functools import cached_property

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.configure import MmaKeys, MmaKind
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.blockscaled.blockwise import BLOCKWISE, blockwise_subject
from pytest_cutlass.families.blockscaled.kernel import block_scaled_subject
from pytest_cutlass.families.gemm.kernel import DENSE, dense_subject, with_features
from pytest_cutlass.families.own.description import describe, kind_of
from pytest_cutlass.families.own.epilogue import Epilogue
from pytest_cutlass.families.own.facts import ALIASES, QUESTIONS, Facts
from pytest_cutlass.families.sparse.kernel import SPARSE, sparse_subject
from pytest_cutlass.families.sparse.problem import SparseGemm
from pytest_cutlass.subjects.mma import FLAGS, MmaKernel
from pytest_cutlass.toolchain.probe import probe
from pytest_cutlass.toolchain.program import Program
from pytest_cutlass.toolchain.store import Answers
from pytest_cutlass.toolchain.unit import Source

_FILES = "launchers/own/own.cuh", "launchers/own/curand_kernel.h"
_OURS = "pytest_cutlass::BodyOnDevice<{}>"


@dataclass(frozen=True)
class OwnKernel:
    id: str
    program: Program
    type: str
    arch: Target
    flags: str = ""
    split_k: bool = False

    @cached_property
    def probe(self) -> Source:
        flags = *ARCHITECTURES[self.arch].flags, *FLAGS[self.flags]
        return probe(self.program, self.type, flags, ALIASES, QUESTIONS)

    def subject(self, answers: Answers) -> tuple[MmaKernel, str]:
        """With a line that says what it is. Raises `BadInput`."""
        facts = Facts(answers)
        kind, epilogue = kind_of(facts), Epilogue.read(facts)
        mma = describe(facts, kind, self.arch, epilogue.has_c)
        keys = MmaKeys(self.arch, mma.contract.a, flags=self.flags, split_k=self.split_k)
        ours = epilogue.applied_to(_like(facts, kind, mma, keys))
        kernel = self._kernel(facts, mma, ours.kernel)
        line = f"{self.id} is read as {kernel.alias}"
        if epilogue.has_aux:
            line += "; its aux and amax outputs are turned off, and so not checked"
        return replace(ours, id=self.id, kernel=kernel), line

    def _kernel(self, facts: Facts, mma: Mma, ours: Kernel) -> Kernel:
        """Our launcher makes the arguments, and the user's own type is given them."""
        launcher, argument = ours.launcher.replace(_OURS, "{}"), "Gemm::GemmKernel"
        name, outermost = facts["parameters"].name, "Own<Gemm, pytest_cutlass::{}>"
        files = ours.files
        if not mma.schedule.is_2x:
            if len(facts["problem"].arguments) == 3:
                argument = f"pytest_cutlass::WithBatches<{argument}>"
                launcher = f"WithoutBatches<Gemm, pytest_cutlass::{launcher}>"
        elif mma.sparsity > 1:
            argument = "Gemm" if name == "SparseGemm" else "pytest_cutlass::AsSparseGemm<Gemm>"
            outermost = "{}"
        elif name == "Gemm":
            # The 3.x headers of our usual launcher would clash with globals such as a `Swizzle`.
            launcher, argument, files = "ByReferences<{}>", "Gemm", ()
        elif not mma.transposed:
            launcher = f"RowMajor<pytest_cutlass::{launcher}>"
        definition = (
            f"using Gemm = {self.type};\nusing Argument = {argument};\n"
            "PYTEST_CUTLASS_MARK(Gemm::GemmKernel)"
        )
        return replace(
            ours,
            id=self.id,
            alias=_alias(facts, mma, ours.id),
            define=("Argument", definition),
            launcher=outermost.format(launcher),
            files=(*files, *_FILES),
            swaps=(),
            program=self.program,
        )


def _alias(facts: Facts, mma: Mma, id: str) -> str:
    """With a word for a class that our own kernels lack, so that a known fault can name it."""
    stem, streamk, _ = id.partition("-streamk")
    if facts["parameters"].name == "Gemm":
        stem += "-byreferences"
    if mma.epilogue == "direct" and facts["callbacks"]:
        stem += "-callbacks"
    return stem + streamk


def _like(facts: Facts, kind: MmaKind, mma: Mma, keys: MmaKeys) -> MmaKernel:
    if kind is DENSE:
        return dense_subject(mma, keys)
    if kind is SPARSE:
        is_universal = facts["parameters"].name != "SparseGemm"
        return with_features(sparse_subject(SparseGemm, mma, is_universal=is_universal), keys)
    if kind is not BLOCKWISE:
        return block_scaled_subject(mma, keys)
    strides = {name: facts[f"scale_{name}_layout"].arguments[1] for name in "ab"}
    k_major = "".join(name for name, it in strides.items() if it.arguments[1].numbers == [0, 1])
    return blockwise_subject(mma, MNK(*facts["scale_block"].numbers), keys, k_major)
