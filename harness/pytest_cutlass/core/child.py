"""A long-lived child process that runs functions, so that a crash or a hang costs one call.

The process that is spawned does only the imports, and never touches a GPU. A fork of it answers the
calls, and so the one after a crash is ready at once.
"""

import contextlib
import ctypes
import fcntl
import gc
import importlib
import mmap
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, TypeVar, cast

from pytest_cutlass.core.verdicts import Finding, Kind

T = TypeVar("T")

_OUTPUT_LINES = 12
_TUNING = {
    # NumPy's and torch's thread pools take turns, and each would spin through the other's turn.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "OMP_WAIT_POLICY": "passive",
    # Keep freed arrays for the next ones: new pages cost more than the arithmetic on them.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


class Fatal(Exception):
    """The subject ended its process, hung, or left the process's CUDA context unusable."""

    def __init__(self, what: str, check: str | None = None, likely: str = "") -> None:
        super().__init__(what, check, likely)
        self.finding = Finding(what, Kind.FATAL, likely=likely)
        self.check = check
        self.answer: Any = None
        """What the call had told to `answer_ahead`."""


class Hang(Fatal):
    pass


class ChildError(Exception):
    """The harness's own code failed in the child."""

    @property
    def cause(self) -> str:
        """Without the traceback."""
        return str(self).strip().splitlines()[-1]


class _Watch(ctypes.Structure):
    """The child's call into a subject. It is in shared memory, since a case makes dozens."""

    _fields_ = ("start", ctypes.c_double), ("check", ctypes.c_char * 120)

    @classmethod
    def in_file(cls, descriptor: int) -> Self:
        os.truncate(descriptor, size := ctypes.sizeof(cls))
        return cls.from_buffer(mmap.mmap(descriptor, size))

    @property
    def seconds(self) -> float:
        """0 outside such a call."""
        return time.monotonic() - start if (start := self.start) else 0.0


@dataclass(frozen=True)
class _Ahead:
    value: Any


@dataclass(frozen=True)
class _Reply:
    value: Any = None
    error: Exception | None = None


class _Spawned(NamedTuple):
    process: subprocess.Popen[bytes]
    control: Connection
    """It takes a connection, and tells the id of the fork that serves it, and then its status."""
    output: IO[bytes]
    watch: _Watch


class _Fork(NamedTuple):
    id: int
    connection: Connection


_parent: Connection | None = None
_watch = _Watch()


@contextlib.contextmanager
def watched(check: str) -> Iterator[None]:
    """Wrap each call into a subject: the time limit runs only here, and a crash fails `check`."""
    _watch.check, _watch.start = check.encode(), time.monotonic()
    try:
        yield
    except Fatal as fatal:
        raise Fatal(fatal.finding.headline, check, fatal.finding.likely) from None
    finally:
        _watch.start = 0


def answer_ahead(value: Any) -> None:
    """Before a step that can only improve on the answer, and may end the process."""
    if _parent is not None:
        _parent.send(_Ahead(value))


class Child:
    """Starts on the first call, and again after a fatal one."""

    def __init__(
        self,
        first_on_path: Sequence[Path] = (),
        wrapper: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """`wrapper` is a command that starts the child, and `variables` join its environment."""
        self._variables = variables or {}
        self._first_on_path = first_on_path
        self._wrapper = wrapper
        self._ahead: Any = None
        self._spawned: _Spawned | None = None
        self._fork: _Fork | None = None

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """What the child prints is printed here. Raises `Fatal` or `ChildError`."""
        self._ahead = None
        try:
            reply = self._exchange((function, arguments), timeout)
        except BaseException:
            self.close()
            raise
        if isinstance(reply.error, Fatal):
            reply.error.answer = self._ahead
            self.renew()
        if reply.error is not None:
            raise reply.error
        return cast(T, reply.value)

    def start(self, *modules: str) -> _Spawned:
        """Get going ahead of the first call, and import those modules for every fork."""
        self._spawned = self._spawned or self._spawn(modules)
        return self._spawned

    def interrupt(self) -> None:
        """From another thread: a call that is waiting raises."""
        spawned, fork = self._spawned, self._fork
        for leader in filter(None, [spawned and spawned.process.pid, fork and fork.id]):
            _end_group(leader)

    def renew(self) -> None:
        """The next call gets a new fork. A wrapper would take this one's end for a fault."""
        self.close() if self._wrapper else self._end_fork()

    def close(self) -> None:
        if spawned := self._spawned:
            with spawned.process, spawned.control, spawned.output:
                self.interrupt()
                self._end_fork()
            self._spawned = None

    def _exchange(self, request: object, timeout: float | None) -> _Reply:
        process, _, output, watch = self.start()
        kind = Fatal
        try:
            _, connection = self._fork = self._fork or self._new_fork()
            connection.send(request)
            while (left := timeout and timeout - watch.seconds) is None or left > 0:
                if not connection.poll(left):
                    continue
                if isinstance(message := connection.recv(), _Reply):
                    sys.stderr.write(_drain(output))
                    return message
                self._ahead = message.value
            kind, what = Hang, f"hang: no answer within {timeout:g} s"
        except (EOFError, ConnectionError):
            status = self._end_fork()
            status = process.wait() if status is None else status
            what = f"crash: {signal.Signals(-status).name if status < 0 else f'exit {status}'}"
        what = "\n".join([what, *_drain(output).splitlines()[-_OUTPUT_LINES:]])
        if kind is Fatal and not watch.start:
            raise ChildError(f"the worker died outside the subject's code: {what}")
        return _Reply(error=kind(what, watch.check.decode()))

    def _new_fork(self) -> _Fork:
        process, control, _, watch = self.start()
        watch.start = 0
        ours, theirs = Pipe()
        with theirs:
            send_handle(control, theirs.fileno(), process.pid)
        return _Fork(control.recv(), ours)

    def _end_fork(self) -> int | None:
        """With the processes that it has started. Gives its status, if anyone is left to tell."""
        fork, self._fork = self._fork, None
        if fork:
            with contextlib.suppress(EOFError, ConnectionError), fork.connection:
                _end_group(fork.id)
                return int(self.start().control.recv())
        return None

    def _spawn(self, modules: Sequence[str]) -> _Spawned:
        ours, theirs = Pipe()
        output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (see close)
        python = sys.executable, "-u", "-P", "-c", f"from {__name__} import serve; serve()"
        path = os.pathsep.join(map(str, [*self._first_on_path, *sys.path]))
        with theirs, tempfile.TemporaryFile() as shared:
            descriptors, watch = (theirs.fileno(), shared.fileno()), _Watch.in_file(shared.fileno())
            process = subprocess.Popen(
                [*self._wrapper, *python, *map(str, descriptors), *modules],
                env={**_TUNING, **os.environ, **self._variables, "PYTHONPATH": path},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is ours to handle, and no kernel's crash
            )
        return _Spawned(process, ours, output, watch)


def _end_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def _drain(output: IO[bytes]) -> str:
    output.seek(0)
    text = output.read().decode(errors="replace")
    output.seek(0)  # the child shares this position
    output.truncate()
    return text


def serve() -> None:
    """The child's side. Its arguments are its control, its watch, and modules to import."""
    global _parent, _watch
    (descriptor, shared), modules = map(int, sys.argv[1:3]), sys.argv[3:]
    sys.breakpointhook = _no_debugger
    _watch = _Watch.in_file(shared)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # some known faults crash in every run
    _end_with_parent()
    gc.disable()  # it would search torch's objects again and again
    for module in modules:
        with contextlib.suppress(Exception):  # the call that needs it will report why
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
    _parent = _fork_on_request(Connection(descriptor))
    # A subject's own processes would keep the connection open past our crash.
    os.set_inheritable(_parent.fileno(), False)
    os.register_at_fork(after_in_child=_parent.close)
    while True:
        request = _parent.recv_bytes()
        try:
            function, arguments = pickle.loads(request)
            _parent.send(_Reply(function(*arguments)))
        except Fatal as fatal:
            _parent.send(_Reply(error=fatal))
        except Exception:
            _parent.send(_Reply(error=ChildError(traceback.format_exc())))


def _fork_on_request(control: Connection) -> Connection:
    """Returns only in the forks, each with its own connection."""
    with control:
        while True:
            connection = Connection(recv_handle(control))
            if not (fork := os.fork()):
                os.setpgid(0, 0)
                _end_with_parent()
                control.send(os.getpid())
                return connection
            connection.close()
            control.send(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))


def _no_debugger() -> None:
    raise RuntimeError("breakpoint() needs pytest's --pdb: the worker has no terminal")


def _end_with_parent() -> None:
    """The parent never writes to our input, which ends however the parent does.

    Linux then ends our whole group with SIGIO. A thread could not, if a hung subject has the GIL.
    """
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
