"""The entry point of worker processes."""

import sys

from pytest_cutlass.runtime.child import serve

if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2:])
