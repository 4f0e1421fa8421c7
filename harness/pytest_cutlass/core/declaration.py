"""`@candidate`. Its arguments are only recorded here, and checked when pytest collects them."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_ATTRIBUTE = "_cutlass_declarations"


@dataclass(frozen=True, eq=False)
class Declaration:
    """One use of the decorator."""

    operation: str
    arguments: Mapping[str, Any]
    name: str
    """The function's own, which need not be the one that a module has it under."""
    file: str
    line: int
    module: Mapping[str, Any]
    """See `running_module`."""


DECLARED: list[Declaration] = []
"""All that this process has made, so that collection can tell which ones it has not found."""


def candidate(
    operation: str,
    *,
    device: Literal["cuda", "cpu"] = "cuda",
    accumulate: Any = None,
    multiple_of: Mapping[str, int] | None = None,
    contiguous: bool = False,
    in_place: bool = False,
    shapes: str | Sequence[str] = "edges",
    deterministic: bool = False,
    capturable: bool = False,
    timed: str | Sequence[str] = (),
    simulate: str | Sequence[str] = (),
    **types: Any,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Have pytest check a function, at the top level of a test module, as that operation.

        @candidate("gemm", a="f16", b="f16", d="f32", multiple_of={"k": 8})
        def my_gemm(a, b):
            return torch.mm(a, b, out_dtype=torch.float32)

    The function gets what it names of `a`, `b`, `c`, `d`, `alpha`, `beta` and `out_dtype`. If it
    names `d` it writes there, and otherwise it returns its result. It stays callable, and
    `pytest.mark.parametrize` fills its other parameters.

    Args:
        operation: "gemm"; "sparse_gemm", whose dense `a` has zeros in its type's pattern;
            "grouped_gemm", which also gets `offsets`, and a `b` for each group of rows;
            "blockscaled_gemm", which also gets `scale_a` and `scale_b`, and `b` as [N, K];
            "conv2d" or "conv3d", which get `x`, `w`, `stride`, `padding` and `dilation` as in
            `torch.nn.functional`; their gradients, such as "conv2d_dgrad" and "conv3d_wgrad";
            "fused_gemm", which gets the arguments of `ops.fused_matmul`; or
            "voxel_conv", which gets `coords`, `features`, `weights`, `out_coords` and `stride`.
        device: Where its tensors live.
        accumulate: The type of its sums, if that is not the tensor cores' own.
        multiple_of: What "m", "n" and "k" must be multiples of; a convolution's "c" and "k"; or a
            voxel convolution's "cin" and "cout".
        contiguous: It cannot take padded leading dimensions.
        in_place: `c` may be `d` itself.
        shapes: Such as "16x7168x2048", and "edges" for the default ones.
        deterministic: It gives the same bits on every call.
        capturable: It can be captured in a CUDA graph.
        timed: Shapes such as "4096x4096x4096" for `--cutlass-speed`, in place of the usual ones.
        simulate: Targets such as "sm100", for which its Triton kernels also run with no GPU.
        types: Of the operands, `c` and `d`, as names or torch dtypes, or lists of them. Only the
            first operand's is required, and "a" stands for that one.
            A GEMM takes `layout`, such as "tnt" or "any". It also takes `scale_a`, `scale_b`,
            `scale_type`, `zero_a`, `zero_b`, `bias`, `activation` and `batched`, and gets a tensor
            under the name of each one that has any.
            "blockscaled_gemm" also takes `scale_layout="swizzled"` and
            `scale_padding="zero"`. A convolution takes `memory_format="channels_last"`, and the
            one `filter`, `stride`, `padding` or `dilation` that the function is written for.
            "fused_gemm" takes its `transform`s.
            "voxel_conv" takes its `kernel_size`s and `stride`s, and `differentiable=True`.
    """
    if callable(operation):
        raise TypeError('write the operation and its types, as in @candidate("gemm", a="f16")')
    arguments = types | {
        "device": device,
        "accumulate": accumulate,
        "multiple_of": multiple_of,
        "contiguous": contiguous,
        "in_place": in_place,
        "shapes": shapes,
        "deterministic": deterministic,
        "capturable": capturable,
        "timed": timed,
        "simulate": simulate,
    }

    def declare(function: Callable[P, R]) -> Callable[P, R]:
        # A wrapper, since one function may be declared under several names.
        @functools.wraps(function, updated=())
        def declared(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(*args, **kwargs)

        vars(declared)["pytestmark"] = list(getattr(function, "pytestmark", ()))
        caller = sys._getframe(1)
        name = getattr(function, "__qualname__", type(function).__name__)
        place = caller.f_code.co_filename, caller.f_lineno, running_module()
        DECLARED.append(Declaration(operation, arguments, name, *place))
        setattr(declared, _ATTRIBUTE, (DECLARED[-1], *declarations(function)))
        return declared

    return declare


def running_module() -> Mapping[str, Any]:
    """The globals of the module that is being imported, or else of the program."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return frame.f_globals


def declarations(value: object) -> tuple[Declaration, ...]:
    """None, unless it is a function under `@candidate`."""
    # Statically, since other objects in a module may answer to any attribute, or raise.
    found: tuple[Declaration, ...] = inspect.getattr_static(value, _ATTRIBUTE, ())
    return found
