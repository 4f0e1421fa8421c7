"""The checks that every operation gets, in their order. An operation's record may add its own."""

from pytest_cutlass.checks import binary, conditions, host, needs, product
from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.checks.huge import check_huge
from pytest_cutlass.checks.needs import in_full
from pytest_cutlass.checks.soak import check_soak
from pytest_cutlass.checks.speed import check_speed
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.oracle.samples import PROBES
from pytest_cutlass.subjects.subject import Capability

_PRODUCT = Capability.MULTIPLIES
_UNPOOLED = _PRODUCT, needs.unpooled

CHECKERS = (
    Checker(Check.COMPILES, binary.check_compiles, Phase.BINARY),
    Checker("instruction", binary.check_instruction, Phase.BINARY),
    Checker("resources", binary.check_resources, Phase.BINARY),
    Checker("pipeline", host.check_pipeline, Phase.KERNEL, (Capability.PIPELINED,)),
    Checker(Check.ACCEPTS, host.check_acceptance, Phase.PROBLEM),
    Checker(Check.EXACT, check_huge, Phase.LAUNCH, (_PRODUCT, needs.huge)),
    Checker(Check.EXACT, product.check_exact, Phase.LAUNCH, _UNPOOLED),
    Checker(
        Check.BOUND, product.check_bound, Phase.LAUNCH, (*_UNPOOLED, needs.random_data), Check.EXACT
    ),
    *(Checker(name, product.check_probe, Phase.LAUNCH, (*_UNPOOLED, in_full)) for name in PROBES),
    Checker(Check.EXACT, product.check_pooled, Phase.LAUNCH, (needs.pooled,)),
    Checker(Check.BOUND, product.check_pooled, Phase.LAUNCH, (needs.pooled, needs.random_data)),
    *(
        Checker(name, product.check_pooled, Phase.LAUNCH, (needs.pooled, in_full))
        for name in PROBES
    ),
    Checker(Check.MODEL, lambda context: context.model, Phase.LAUNCH),
    Checker(Check.REPEAT, conditions.check_repeat, Phase.AGAIN, (in_full, needs.ordered)),
    Checker("result", conditions.check_result, Phase.AGAIN, (in_full, needs.returns)),
    Checker(Check.WORKSPACE, conditions.check_workspace, Phase.AGAIN, (in_full, needs.workspace)),
    Checker(Check.STREAM, conditions.check_stream, Phase.AGAIN, (in_full, needs.streams)),
    Checker(Check.GRAPH, conditions.check_graph, Phase.AGAIN, (in_full, needs.graphs)),
    Checker(Check.SOAK, check_soak, Phase.AGAIN, (needs.output,)),
    # Each launch has had these two, and would have failed under their names.
    Checker(Check.GUARDS, Context.verdict, Phase.AGAIN, (in_full,)),
    Checker(Check.INPUTS, Context.verdict, Phase.AGAIN, (in_full,)),
    Checker(Check.SPEED, check_speed, Phase.TIME, (needs.timed,)),
)
