import functools

from planting import on_cpu

from pytest_cutlass.core import child
from pytest_cutlass.core.cases import Case
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.numerics.formats import F32
from pytest_cutlass.runner.stages import check_results


def test_the_time_limit_does_not_run_while_a_process_connects_to_its_device():
    was_watched = []

    class Lazy(Cpu):
        connect = staticmethod(functools.cache(lambda: was_watched.append(child._watch.start > 0)))

    class Asks(TorchGemm):
        def refusal(self, problem, options):
            self.executor.connect()  # as the CUDA runtime does in its first call
            return ""

    check_results(Case(on_cpu(Asks, F32, executor=Lazy()), Gemm(2, 3, 4)))
    assert was_watched == [False]
