"""Run compilers from many threads, and stop them all at once."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

POLL_SECONDS = 0.05


class Stopped(Exception):
    """The build was interrupted."""


@contextlib.contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """A CI cancels with SIGTERM and a closed terminal with SIGHUP. Both would skip any clean-up."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGTERM, signal.SIGHUP:
                if signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
                    previous = signal.signal(number, signal.default_int_handler)
                    stack.callback(signal.signal, number, previous)
        yield


def run(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], stop: threading.Event
) -> tuple[int, str]:
    """The exit status and the output. Once `stop` is set, kills it all and raises `Stopped`."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        while process.poll() is None and not stop.wait(POLL_SECONDS):
            pass
        if stop.is_set():
            if process.poll() is None:
                _kill_tree(psutil.Process(process.pid))
            process.wait()
            raise Stopped
        output.seek(0)
        return process.returncode, output.read()


def _kill_tree(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.suspend()  # or it could start its next phase behind our back
        for child in process.children():
            _kill_tree(child)
        process.kill()
