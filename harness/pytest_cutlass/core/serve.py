"""The entry point of worker processes."""

import sys

from pytest_cutlass.core.child import serve


def _no_debugger() -> None:
    raise RuntimeError("breakpoint() needs pytest's --pdb: the worker has no terminal")


if __name__ == "__main__":
    sys.breakpointhook = _no_debugger
    serve(int(sys.argv[1]), sys.argv[2:])
