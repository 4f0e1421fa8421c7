"""What the compiler is asked of a user's type, and how to read the types that it prints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_cutlass.core.terms import BadInput

ALIASES = """\
template <int...> struct Numbers;
template <class G> using Kernel = typename G::GemmKernel;
template <class G> using Mainloop = typename G::CollectiveMainloop;
template <class G> using Epilogue = typename G::CollectiveEpilogue;
template <class G> using Operation = typename G::EpilogueOutputOp;
template <class G> using Warp = typename Kernel<G>::Mma::Operator;
template <class Shape> using Sides = Numbers<Shape::kM, Shape::kN, Shape::kK>;"""
_TYPES = {
    "device": "G",
    "kernel": "G::GemmKernel",
    "parameters": "Kernel<G>::Params",  # a member's name shows the class that it is inherited from
    **{name.lower(): f"G::Element{name}" for name in ("A", "B", "C", "D", "Accumulator")},
    **{f"layout_{name.lower()}": f"G::Layout{name}" for name in "ABCD"},
    "operation": "G::EpilogueOutputOp",
    "compute": "Operation<G>::ElementCompute",
    "scalar": "Operation<G>::ElementScalar",
    "activation": "Operation<G>::ActivationFn",
    "bias": "Operation<G>::ElementBias",
    "scale_d": "Operation<G>::ElementBlockScaleFactor",
    "scale_d_layout": "Operation<G>::GmemLayoutTagScalefactor",
    # Of the 3.x API.
    "mainloop": "G::CollectiveMainloop",
    "policy": "Mainloop<G>::DispatchPolicy",
    "schedule": "Mainloop<G>::DispatchPolicy::Schedule",
    "scheduler": "Kernel<G>::TileSchedulerTag",
    "problem": "Kernel<G>::ProblemShape",
    **{f"stride_{name.lower()}": f"Kernel<G>::Stride{name}" for name in "ABCD"},
    "sparse": "Mainloop<G>::SparseConfig",
    "scale": "Mainloop<G>::ElementSF",
    **{f"scale_{name.lower()}_layout": f"Mainloop<G>::LayoutSF{name}" for name in "AB"},
    "sms": "Mainloop<G>::AtomThrShapeMNK",
    "epilogue": "G::CollectiveEpilogue",
    "epilogue_arguments": "Epilogue<G>::Arguments",
    "epilogue_policy": "Epilogue<G>::DispatchPolicy",
    "callbacks": "Epilogue<G>::FusionCallbacks",
    # Of the 2.x API.
    "math": "Warp<G>::MathOperator",
    "multiplied": "Warp<G>::ArchMmaOperator::ElementA",
    **{f"iterator_{name.lower()}": f"Kernel<G>::Mma::Iterator{name}" for name in "AB"},
    "iterator_d": "Kernel<G>::Epilogue::OutputTileIterator",
}
_NUMBERS = {
    "arch": "G::ArchTag::kMinComputeCapability",
    "stages": "G::kStages",
    "alignments": "G::kAlignmentA, G::kAlignmentB, G::kAlignmentC",
    "bias_alignment": "Operation<G>::AlignmentBias",
    "scale_d_vector": "Operation<G>::SFVecSize",
    "scale_vector": "Mainloop<G>::SFVecSize",
    "scale_block": ", ".join(f"Mainloop<G>::ScaleGranularity{axis}" for axis in "MNK"),
    "widens": "Mainloop<G>::IsF8F6F4",
}
_SHAPES = {
    "tile": "G::ThreadblockShape",
    "cluster": "G::ClusterShape",
    "warps": "Kernel<G>::Mma::WarpCount",
    "instruction": "Warp<G>::InstructionShape",
}
QUESTIONS = {
    **{name: f"typename {type}" if "::" in type else type for name, type in _TYPES.items()},
    **{name: f"Numbers<{numbers}>" for name, numbers in _NUMBERS.items()},
    **{name: f"Sides<typename {shape}>" for name, shape in _SHAPES.items()},
}
_ELEMENTS = {
    "double": "f64",
    "float": "f32",
    "int": "s32",
    "signed char": "s8",
    "unsigned char": "u8",
    "cutlass::tfloat32_t": "tf32",
    "cutlass::half_t": "f16",
    "cutlass::bfloat16_t": "bf16",
    "cutlass::integer_subbyte<4, true>": "s4",
    **{f"cutlass::type_erased_dynamic_float{bits}_t": f"f{bits}" for bits in (4, 6, 8)},
}


class Refused(BadInput):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"we have no model of {what}; call the kernel from a function, and test that as a"
            " @candidate"
        )


class Printed(str):
    """A C++ type, with no alias left in it. It is empty if the user's type has no such member."""

    @property
    def template(self) -> str:
        """Its name up to its first arguments, with its namespaces."""
        return self.partition("<")[0].strip()

    @property
    def name(self) -> str:
        return self.template.rpartition("::")[2]

    @property
    def arguments(self) -> list["Printed"]:
        found, depth, start = [], 0, self.find("<") + 1
        for mark in re.finditer("[<>,]", self):
            if depth == 1 and mark[0] != "<":
                found.append(Printed(self[start : mark.start()].strip()))
                start = mark.end()
            if not (depth := depth + {"<": 1, ">": -1, ",": 0}[mark[0]]):
                break
        return found

    @property
    def numbers(self) -> list[int]:
        return [int(each) for each in re.findall(r"(?<=[<, ])\d+", self)]

    @property
    def element(self) -> str:
        """Our name for it, if we have one."""
        return _ELEMENTS.get(self) or re.sub(r"^cutlass::float_(u?e\dm\d)_t$", r"\1", self)


@dataclass(frozen=True)
class Facts:
    answers: Mapping[str, str]

    def __getitem__(self, question: str) -> Printed:
        assert question in QUESTIONS
        return Printed(re.sub(r"\bsigned int\b", "int", self.answers.get(question, "")))
