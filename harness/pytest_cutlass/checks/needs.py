"""What a check may need of a case, besides its subject's capabilities."""

from pytest_cutlass.checks.driver import Context, Need
from pytest_cutlass.core.cases import Reduction
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.subjects.subject import Capability


def accepted(context: Context) -> bool:
    """The subject has taken the problem, and it is not empty."""
    return context.verdicts[0].outcome is Outcome.PASSED and not context.problem.is_empty


def query(name: str) -> Need:
    """The kernel has that entry point."""
    return lambda context: context.subject.kernel and name in context.subject.kernel.queries


def huge(context: Context) -> bool:
    return bool(context.options.period)


def in_memory(context: Context) -> bool:
    """The host can hold all of its data."""
    return not huge(context)


def pooled(context: Context) -> bool:
    return in_memory(context) and context.case.is_large


def unpooled(context: Context) -> bool:
    return not context.case.is_large


def output(context: Context) -> bool:
    """The host can hold its output, and that has elements."""
    return in_memory(context) and any(all(it.shape) for it in context.testbed.outputs.values())


def random_data(context: Context) -> bool:
    return not context.case.is_brief and output(context)


def in_full(context: Context) -> bool:
    """It has an output, and is to get every check."""
    return context.case.checked and random_data(context)


def timed(context: Context) -> bool:
    return context.case.timed and output(context)


def ordered(context: Context) -> bool:
    """The same inputs must give the same bits."""
    promises = Capability.DETERMINISTIC in context.subject.capabilities
    return promises and context.options.reduction is Reduction.DETERMINISTIC


def returns(context: Context) -> bool:
    """It is a function that returns its result."""
    return context.testbed.is_foreign and "d" not in context.subject.parameters


def workspace(context: Context) -> bool:
    return "workspace" in context.testbed.memory


def streams(context: Context) -> bool:
    return bool(context.subject.executor.is_gpu)


def graphs(context: Context) -> bool:
    return streams(context) and Capability.CAPTURABLE in context.subject.capabilities
