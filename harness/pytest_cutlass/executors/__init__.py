"""Where a launch happens."""

from collections.abc import Mapping

from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.executor import Executor

EXECUTORS: Mapping[str, Executor] = {each.device: each for each in (Cuda(), Cpu())}
