"""With the real nvcc, on kernels small enough to compile in seconds."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import psutil
import pytest
from planting import edited_cutlass

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.builder import Builder
from pytest_cutlass.families.helpers.library import HELPERS
from pytest_cutlass.toolchain import machine, unit
from pytest_cutlass.toolchain.binary import Binary, NotBuilt
from pytest_cutlass.toolchain.build import Build, key
from pytest_cutlass.toolchain.compiler import find_compiler
from pytest_cutlass.toolchain.cutlass import find_cutlass
from pytest_cutlass.toolchain.unit import Hints, Source, Unit

MMA = """double d[2] = {};
asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1},{%2},{%2},{%0,%1};"
             : "+d"(d[0]), "+d"(d[1]) : "d"(*p));
p[threadIdx.x] = d[0] + d[1];"""


def source(number, body="*p = 1;", arch=80):
    text = (
        f"__global__ void k{number}x(double* p) {{ {body} }}\n"
        f"PYTEST_CUTLASS_API int k{number}x_number() {{ return {number}; }}\n"
    )
    return Source(f"k{number}x", ("abi/entry.cuh",), text, (f"-arch=sm_{arch}",))


def build(cache, *sources):
    results = Build(find_cutlass(), find_compiler(), cache).run(sources, lambda *_: None)
    return [results[each] for each in sources]


@pytest.fixture
def compiled(compiler, monkeypatch):
    """The symbols of each nvcc call, with one job so that kernels share a unit."""
    calls, compile = [], Unit.compile

    def recording(self, *arguments):
        calls.append([each.symbol for each in self.sources])
        return compile(self, *arguments)

    monkeypatch.setattr(Unit, "compile", recording)
    monkeypatch.setattr(machine, "parallel_jobs", lambda _: 1)
    return calls


def test_kernels_share_a_unit_and_are_cached_and_read_apart(tmp_path, compiled):
    plain, matrix = build(tmp_path, source(1), source(2, MMA))
    assert plain.library == matrix.library
    assert ctypes.CDLL(matrix.library).k2x_number() == 2
    assert (plain.code.mma, matrix.code.mma) == ({}, {"DMMA.884": 1})
    assert 0 < plain.code.registers < matrix.code.registers
    assert build(tmp_path, source(2, MMA), source(1, "*p = 2;"))[0] == matrix
    assert compiled == [["k1x", "k2x"], ["k1x"]]


def test_spills_and_shared_memory_are_recorded(tmp_path, compiled):
    body = """__shared__ volatile double s[100]; volatile double* v = p; double r[200];
    _Pragma("unroll") for (int i = 0; i < 200; ++i) r[i] = v[i];
    s[threadIdx.x] = 1;
    _Pragma("unroll") for (int i = 0; i < 200; ++i) v[i] = r[199 - i] + s[0];"""
    (binary,) = build(tmp_path, source(1, body))
    assert binary.code.spill_bytes > 0
    assert binary.code.static_shared_bytes == 800


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("int unused; *p = missing;", 'identifier "missing" is undefined'),
        ('asm volatile("no.such.op;");', "ptxas"),  # names no kernel
    ],
)
def test_a_broken_kernel_fails_alone_with_its_first_error(tmp_path, compiled, body, message):
    good, broken = build(tmp_path, source(1), source(2, body))
    assert isinstance(good, Binary)
    assert isinstance(broken, NotBuilt)
    assert message in broken.reason.splitlines()[0]
    kept = Path(broken.reason.rpartition(": ")[2])
    again = subprocess.run(["sh", kept / "compile.sh"], capture_output=True, text=True)
    assert again.returncode != 0
    assert message in again.stderr


@pytest.mark.parametrize(
    ("body", "is_expected", "builds"),
    [("oops;", True, 1), ("oops;", False, 2), ('asm volatile("no.such.op;");', True, 2)],
)
def test_only_an_expected_error_in_a_kernels_own_code_is_cached(
    tmp_path, compiled, body, is_expected, builds
):
    broken = replace(source(1, body), hints=Hints(alone=True, fails=is_expected))
    for _ in range(2):
        assert isinstance(*build(tmp_path, broken), NotBuilt)
    assert len(compiled) == builds
    shutil.rmtree(tmp_path / "failures")  # as the cache's limit may
    (anew,) = build(tmp_path, broken)
    assert Path(anew.reason.rpartition(": ")[2], "compile.log").exists()


def test_a_damaged_entry_or_library_is_rebuilt(tmp_path, compiled):
    (first,) = build(tmp_path, source(1))
    for damaged in (first.library, *tmp_path.glob("entries/*")):
        damaged.write_bytes(damaged.read_bytes()[:-20])
        (again,) = build(tmp_path, source(1))
        assert again.code == first.code
    assert ctypes.CDLL(again.library).k1x_number() == 1
    assert len(compiled) == 3


def test_concurrent_builds_compile_a_kernel_once(tmp_path, compiled):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: build(tmp_path, source(1)), range(3))
    assert others == [first, first]
    assert compiled == [["k1x"]]


@pytest.mark.parametrize("include", ['"abi/inner.h"', '"../abi/inner.h"', "<abi/inner.h>"])
def test_the_key_follows_includes_into_other_folders(tmp_path, monkeypatch, include):
    monkeypatch.setattr(unit, "KERNELS", tmp_path)
    for name, text in {
        "one/outer.cuh": '#include "beside.cuh"\n#include "cutlass/cutlass.h"',
        "one/beside.cuh": f'#include {include}\n#include "outer.cuh"',
        "abi/inner.h": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    before = unit.digest.__wrapped__("one/outer.cuh")
    (tmp_path / "abi/inner.h").write_text("// edited")
    assert unit.digest.__wrapped__("one/outer.cuh") != before


def test_the_key_covers_all_that_shapes_the_binary(compiler, tmp_path, monkeypatch):
    header = tmp_path / "include/cutlass/version.h"
    header.parent.mkdir(parents=True)
    shutil.copy(find_cutlass().root / "include/cutlass/version.h", header)
    launchers = shutil.copytree(unit.KERNELS, tmp_path / "launchers")
    monkeypatch.setattr(unit, "KERNELS", launchers)
    base = replace(source(1), files=("launchers/gemm/gemm_2x.cuh",))

    def current(source=base, compiler=compiler):
        unit.digest.cache_clear()
        return key(source, find_cutlass(tmp_path), compiler)

    keys = [current(), current(replace(base, text="")), current(replace(base, flags=()))]
    header.touch()
    assert current() == keys[0]
    for tool in ("nvcc", "host"):
        other = replace(getattr(compiler, tool), banner="another")
        keys.append(current(compiler=replace(compiler, **{tool: other})))
    for edited in (header, launchers / "abi/entry.cuh"):
        edited.write_text(edited.read_text() + "\n")
        keys.append(current())
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-G")
    keys.append(current())
    unit.digest.cache_clear()
    assert len(set(keys)) == len(keys)


def test_a_unit_does_without_unused_headers_and_gets_them_back_if_it_needs_them(tmp_path, compiled):
    def including(number, text, unused):
        plain = source(number)
        text = f'#include "cutlass/version.h"\n{text}\n{plain.text}'
        return replace(plain, text=text, hints=Hints(unused=unused))

    header = ("cutlass/version.*",)
    without = including(1, "#ifdef CUTLASS_MAJOR\n#error it was included\n#endif", header)
    needing = including(2, "static_assert(CUTLASS_MAJOR > 0);", header)
    assert all(isinstance(each, Binary) for each in build(tmp_path, without, needing))
    assert compiled == [["k1x", "k2x"], ["k1x"], ["k2x"]]


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs THP")
def test_the_compilers_mapped_memory_asks_for_huge_pages(tmp_path, compiler, monkeypatch):
    maps = """from ctypes import CDLL, c_long
from mmap import MAP_ANON, MAP_PRIVATE, PROT_READ
CDLL(None).mmap(*map(c_long, (0, 2**22, PROT_READ, MAP_ANON | MAP_PRIVATE, -1, 0)))
print(open("/proc/self/smaps").read())"""
    monkeypatch.setattr(Unit, "command", [sys.executable, "-c", maps])
    shown = Unit([source(1)], find_cutlass(), compiler, trims=True)._run_nvcc(tmp_path, Event())
    assert re.search(r"Size: +4096 kB[^-]*VmFlags:.* hg", shown)


def test_a_users_tree_keeps_unused_headers_and_loses_only_those_that_clash(compiler, tmp_path):
    header = "cutlass/version.h"
    tree = edited_cutlass(tmp_path / "tree", header, "#pragma once", "#error it is broken")
    builder = Build(find_cutlass(tree), compiler, tmp_path / "cache")

    def built(hints):
        plain = source(1)
        including = replace(plain, text=f'#include "{header}"\n{plain.text}', hints=hints)
        return builder.run([including], lambda *_: None)[including]

    assert "it is broken" in built(Hints(unused=(header,))).reason
    assert isinstance(built(Hints(unused=(header,), clashing=(header,))), Binary)


@pytest.mark.parametrize(
    ("script", "is_harness_error"),
    [
        ("kill -9 $$", True),
        ("echo \"nvcc error   : 'cicc' died due to signal 9 (Kill signal)\"; exit 9", True),
        ("echo 'fatal error: error writing to x.s: No space left on device'; exit 1", True),
        ("echo \"nvcc error   : 'cicc' died due to signal 11\"; exit 11", False),
    ],
)
def test_a_compiler_without_room_says_nothing_of_the_kernel(
    compiler, tmp_path, script, is_harness_error
):
    (nvcc := tmp_path / "nvcc").write_text(f"#!/bin/sh\n{script}\n")
    nvcc.chmod(0o755)
    dying = replace(compiler, nvcc=replace(compiler.nvcc, path=nvcc))
    results = Build(find_cutlass(), dying, tmp_path / "cache").run([source(1)], lambda *_: None)
    assert results[source(1)].is_harness_error == is_harness_error


def test_a_unit_that_runs_out_of_memory_is_halved_at_once(tmp_path, compiled, monkeypatch):
    compile = Unit.compile

    def with_room_for_one(self, *arguments):
        binaries = compile(self, *arguments)
        if len(binaries) > 1:
            raise unit.CompileError("nvcc error   : 'cicc' died due to signal 9 (Kill signal)")
        return binaries

    monkeypatch.setattr(Unit, "compile", with_room_for_one)
    assert all(isinstance(each, Binary) for each in build(tmp_path, source(1), source(2)))
    assert compiled == [["k1x", "k2x"], ["k1x"], ["k2x"]]


def test_only_the_targets_own_code_is_read_where_a_library_has_hoppers_too(tmp_path, compiled):
    both = replace(source(2, MMA), flags=("-gencode=arch=compute_80,code=[sm_80,sm_90]",))
    alone, beside = build(tmp_path, source(1, MMA), both)
    assert replace(alone.code, ptx_mma=()) == beside.code


@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.kill, signal.SIGINT), (os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["pytest alone", "as a terminal does", "as a CI does"],
)
def test_an_interrupt_leaves_no_process_and_no_entry(compiler, tmp_path, kill, number):
    scratch, cache = tmp_path / "scratch", tmp_path / "cache"
    scratch.mkdir()
    command = [sys.executable, "-m", "pytest", "--pyargs", "pytest_cutlass.cases", "-m", "build"]
    with subprocess.Popen(
        [*command, f"--cutlass-cache={cache}"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while not list(scratch.glob("*/*.ii")):
            assert run.poll() is None
            time.sleep(0.1)
        compilers = psutil.Process(run.pid).children(recursive=True)
        kill(run.pid, number)
        assert run.wait(timeout=30) == pytest.ExitCode.INTERRUPTED
    _, alive = psutil.wait_procs(compilers, timeout=2)
    assert compilers
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert [each.name for each in cache.iterdir()] == ["locks"]
    assert list(scratch.glob("pytest-cutlass-*")) == []


def test_a_host_assertion_becomes_an_answer_and_the_gpu_has_none(tmp_path, compiled):
    host = """PYTEST_CUTLASS_API char const* checked(int n) {
      using namespace pytest_cutlass;
      return catching_assertions([&]() -> Answer { assert(n > 0); return {"fine"}; }).error;
    }"""
    kernel = source(1, "\n#ifdef __CUDA_ARCH__\nassert(this_would_not_compile);\n#endif\n")
    kernel = replace(kernel, text=kernel.text + host)
    checked = ctypes.CDLL(build(tmp_path, kernel)[0].library).checked
    checked.restype = ctypes.c_char_p
    assert checked(0).startswith(b"assert(n > 0) failed at k1x.cu:")
    assert checked(1) == b"fine"


def test_headers_edited_during_a_build_are_not_cached_under_their_old_key(compiler, tmp_path):
    cutlass = find_cutlass(edited_cutlass(tmp_path / "tree"))

    def edit(*_):
        (cutlass.root / "include/new.h").touch()

    with pytest.raises(BadInput, match="changed during the build"):
        Build(cutlass, compiler, tmp_path / "cache").run([source(1)], edit)
    assert not (tmp_path / "cache/entries").exists()


def test_headers_behind_a_linked_folder_count(tmp_path):
    real = edited_cutlass(tmp_path / "real") / "include/cutlass"
    (real / "loop").symlink_to(real)
    (tmp_path / "include").mkdir()
    (tmp_path / "include/cutlass").symlink_to(real)
    before = find_cutlass(tmp_path).digest
    (real / "cutlass.h").write_text("#error")
    assert find_cutlass(tmp_path).digest != before


def test_the_digest_of_machine_code_ignores_names_and_neighbours(tmp_path, compiled):
    first, changed, twin = build(tmp_path, source(1, MMA), source(2, "*p = 2;"), source(3, MMA))
    alone, other = (build(tmp_path, each)[0] for each in (source(4, MMA), source(5, "*p = 3;")))
    assert first.code.digest == twin.code.digest == alone.code.digest
    assert len({first.code.digest, changed.code.digest, other.code.digest}) == 3


def test_a_division_by_zero_on_the_host_needs_no_trap_and_no_library(tmp_path, compiler):
    divides = "PYTEST_CUTLASS_API int quotient(int a, int b) { return a / b; }\n"
    (binary,) = build(tmp_path, replace(source(1), text=source(1).text + divides))
    script = f"import ctypes; f = ctypes.CDLL('{binary.library}').quotient; print(f(7, 2)); f(7, 0)"
    ended = subprocess.run([sys.executable, "-uc", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (-signal.SIGFPE, "3\n")
    assert ended.stderr.startswith("division by zero at k1x.cu:3")
    assert b"libubsan" not in binary.library.read_bytes()


def test_a_cache_that_two_kinds_of_processor_share_keeps_their_libraries_apart(monkeypatch):
    here = key(source(1), find_cutlass())
    monkeypatch.setattr("platform.machine", lambda: "another")
    assert key(source(1), find_cutlass()) != here


@pytest.mark.parametrize("part", ["locks", "entries", "libraries"])
def test_an_unwritable_part_of_the_cache_is_named(tmp_path, compiler, part, monkeypatch):
    (tmp_path / part).touch()
    monkeypatch.setattr(Builder, "_emit", lambda *_: ({HELPERS: source(1)}, {}))
    with pytest.raises(BadInput, match=f"cannot build .*{part}.*--cutlass-cache"):
        Builder(find_cutlass(), tmp_path).build([HELPERS], lambda done, total: None)
