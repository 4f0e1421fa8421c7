"""Faulty and correct subjects, and how many of them the suite and other suites' rules tell apart.

make score
"""

from planting import declared

from pytest_cutlass.core import declaration


def mutant(check=None, cause="", *, operation="gemm", device="cpu", **contract):
    """A candidate that must first fail `check`, with `cause` in the message; or fail nothing."""
    types = {"a": "f16"} if operation in ("gemm", "sparse_gemm") else {}

    def declare(function):
        function = declared(function, operation, device=device, **types | contract)
        function.expected = check, cause
        return function

    return declare


def candidates_in(module):
    return {name: each for name, each in vars(module).items() if declaration.declarations(each)}
