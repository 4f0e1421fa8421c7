"""Faulty and correct subjects, and how many of them the suite and three other rules tell apart.

make score
"""

from pytest_cutlass import candidate, declaration


def mutant(check=None, cause="", *, operation="gemm", a="f16", device="cpu", **contract):
    """A candidate that must first fail `check`, with `cause` in the message; or fail nothing."""

    def declare(function):
        declared = candidate(operation, a=a, device=device, **contract)(function)
        declared.expected = check, cause
        return declared

    return declare


def candidates_in(module):
    return {name: each for name, each in vars(module).items() if declaration.declarations(each)}
