"""With a stand-in that logs as compute-sanitizer does. `test_on_a_gpu.py` has the real one."""

import os

import pytest

STAND_IN = r"""#!/bin/bash
while [[ $1 == --* ]]; do
  [[ $1 == --log-file=* ]] && log=${1#*=}
  shift
done
export LOG=${log/\%p/$$}
echo '========= COMPUTE-SANITIZER' > "$LOG"
exec "$@"
"""
CANDIDATE = r"""
import os
from pytest_cutlass import candidate

@candidate("gemm", a="f32", device="cpu")
def mine(a, b):
    if len(a) == 127:
        with open(os.environ["LOG"], "a") as log:
            log.write("========= Invalid __global__ read of size 2 bytes\n")
            log.write("=========     at gemm+0x730\n========= \n")
    return a @ b
"""


def test_a_finding_fails_its_own_case_alone(pytester, monkeypatch):
    pytester.makefile("", **{"compute-sanitizer": STAND_IN}).chmod(0o755)
    pytester.makepyfile(CANDIDATE)
    monkeypatch.setenv("PATH", str(pytester.path), prepend=os.pathsep)
    result = pytester.runpytest_subprocess("--cutlass-level=smoke", "--cutlass-sanitizer=memcheck")
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(
        [
            "sanitizer: Invalid __global__ read of size 2 bytes",
            "  in      */127x129x255*",
            "      at gemm+0x730",
            "  rerun   * --cutlass-sanitizer memcheck *",
        ],
        consecutive=True,
    )


def test_a_missing_sanitizer_is_a_usage_error(pytester, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CUDA_HOME", raising=False)
    result = pytester.runpytest_subprocess("--cutlass-sanitizer=memcheck")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*compute-sanitizer is not on PATH*"])
