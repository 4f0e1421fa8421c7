"""Ask the compiler about a user's type, which takes only the front end of its device pass."""

import hashlib
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.toolchain import machine, processes
from pytest_cutlass.toolchain.binary import NotBuilt
from pytest_cutlass.toolchain.build import Build, Progress
from pytest_cutlass.toolchain.program import Program
from pytest_cutlass.toolchain.store import Answers, Store, writable_folder
from pytest_cutlass.toolchain.unit import CompileError, Source, Unit

Results = dict[Source, Answers | NotBuilt]

_BYTES_A_JOB = 3 * 2**30
_AT_THE_TYPE = re.compile(r"^probe_\w+\.cu\(2\): error")
_STRING = re.compile(r"\.b8 \S+\[\d+\] = \{([\d, ]+)\}")


def probe(
    program: Program, type: str, flags: Sequence[str], aliases: str, questions: Mapping[str, str]
) -> Source:
    """Each question is a C++ type, in terms of `G` and the `aliases`. It need not exist."""
    symbol = f"probe_{hashlib.sha256(type.encode()).hexdigest()[:16]}"
    lines = [f"namespace {symbol} {{", f"using Type = {type};", aliases]
    for name, question in questions.items():
        function = f"__device__ char const* ask_{name}"
        lines.append(f"template <class G, class Answer = {question}>")
        lines.append(f"{function}(int) {{ return __PRETTY_FUNCTION__; }}")
        lines.append(f"template <class> {function}(long) {{ return nullptr; }}")
    lines.append("__global__ void ask(char const** answers) {")
    lines += (f"  *answers++ = ask_{name}<Type>(0);" for name in questions)
    return Source(symbol, (), "\n".join([*lines, "}}\n"]), tuple(flags), program=program)


def answer(probes: Sequence[Source], build: Build, progress: Progress) -> Results:
    """From the cache, or else from one call of nvcc for each file. Raises `BadInput`."""
    store, stop = Store(build.cache), threading.Event()
    results: Results = {x: found for x in probes if (found := store.get_answers(build.key(x)))}
    missing = [each for each in dict.fromkeys(probes) if each not in results]
    if not (groups := grouped(missing, lambda each: (each.program, each.flags)).values()):
        return results
    writable_folder("--cutlass-cache", build.cache)

    def ask(sources: Sequence[Source]) -> Results:
        unit = Unit(sources, build.cutlass, build.compiler, stops_at_ptx=True)
        try:
            with tempfile.TemporaryDirectory(prefix="pytest-cutlass-") as folder:
                ptx = unit.translate(Path(folder), stop)
        except CompileError as error:
            failure = build.failure(unit, error)
            reason = _AT_THE_TYPE.sub("`type` names no type of it", failure.reason)
            return dict.fromkeys(sources, replace(failure, reason=reason))
        return {x: store.put_answers(build.key(x), _answers(x.symbol, ptx)) for x in sources}

    progress(0, len(groups))
    jobs = machine.parallel_jobs(_BYTES_A_JOB)
    with processes.termination_as_interrupt(), ThreadPoolExecutor(jobs) as pool:
        try:
            for done, future in enumerate(as_completed(pool.submit(ask, x) for x in groups), 1):
                results |= future.result()
                progress(done, len(groups))
        except BaseException:
            stop.set()
            pool.shutdown(cancel_futures=True)
            raise
    return results


def _answers(symbol: str, ptx: str) -> Answers:
    strings = (bytes(map(int, each.split(","))).rstrip(b"\0") for each in _STRING.findall(ptx))
    answered = re.compile(rf"{symbol}::ask_(\w+)\(.* Answer = (.*)\]")
    matches = (answered.search(each.decode(errors="replace")) for each in strings)
    return {each[1]: each[2] for each in matches if each}
