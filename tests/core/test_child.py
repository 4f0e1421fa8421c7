import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from pytest_cutlass.core.child import Child, ChildError, Fatal, watched
from pytest_cutlass.core.verdicts import Check


def sleep_watched(seconds):
    with watched(Check.COMPLETES):
        time.sleep(seconds)


def abort_watched():
    with watched(Check.ACCEPTS):
        os.write(2, b"assertion failed\n")
        os.abort()


def abort_after_a_fork():
    if not os.fork():
        time.sleep(8)
        os._exit(0)
    abort_watched()


def spoil_context():
    with watched(Check.COMPLETES):
        raise Fatal("GPU fault")


@pytest.fixture
def child():
    with contextlib.closing(Child()) as child:
        yield child


def test_one_process_serves_many_calls(child):
    assert child.call(os.getpid) == child.call(os.getpid) != os.getpid()


@pytest.mark.parametrize(
    ("call", "check", "what"),
    [
        ((abort_watched,), Check.ACCEPTS, "crash: SIGABRT\nassertion failed"),
        ((abort_after_a_fork,), Check.ACCEPTS, "crash: SIGABRT\nassertion failed"),
        ((sleep_watched, 8), Check.COMPLETES, "hang: no answer within 2 s"),
        ((spoil_context,), Check.COMPLETES, "GPU fault"),
    ],
)
def test_a_fatal_call_says_what_happened_and_the_next_gets_a_new_process(child, call, check, what):
    first = child.call(os.getpid)
    with pytest.raises(Fatal) as caught:
        child.call(*call, timeout=2)
    assert (caught.value.check, caught.value.finding.headline) == (check, what)
    assert not psutil.pid_exists(first)
    assert child.call(abs, -3) == 3


def test_the_process_after_a_crash_has_the_imports_but_not_the_state_of_the_last(child):
    child.start("this")
    child.call(exec, "import sys; sys.modules['this'].mark = 1")
    with pytest.raises(Fatal):
        child.call(abort_watched)
    assert child.call(eval, "hasattr(__import__('sys').modules['this'], 'mark')") is False


def test_a_crash_in_the_imports_is_the_harnesss_error(tmp_path):
    (tmp_path / "dies.py").write_text("import os; os._exit(7)")
    with contextlib.closing(Child([tmp_path])) as child:
        child.start("dies")
        with pytest.raises(ChildError, match="exit 7"):
            child.call(abs, -3)


def test_a_slow_reference_is_no_hang(child):
    assert child.call(time.sleep, 1, timeout=0.5) is None


@pytest.mark.parametrize(("call", "text"), [((int, "x"), "ValueError"), ((os._exit, 3), "exit 3")])
def test_the_harnesss_own_errors_are_not_blamed_on_the_subject(child, call, text):
    with pytest.raises(ChildError, match=text):
        child.call(*call)


def test_what_the_child_prints_reaches_the_parent_once(child, capsys):
    child.call(print, "one")
    child.call(print, "two")
    assert capsys.readouterr().err == "one\ntwo\n"


def test_a_child_that_holds_the_gil_ends_with_its_own_children_when_its_parent_is_killed():
    script = """if True:
        import os
        from pytest_cutlass.core.child import Child
        child = Child()
        print(child.call(os.spawnlp, os.P_NOWAIT, "sleep", "sleep", "20"), flush=True)
        child.call(exec, "import ctypes; ctypes.PyDLL(None).sleep(20)")
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        sleeper = psutil.Process(int(parent.stdout.readline()))
        worker = sleeper.parent()
        time.sleep(0.5)
        parent.send_signal(signal.SIGKILL)
    time.sleep(1)
    for each in worker, sleeper:
        assert not each.is_running() or each.status() == psutil.STATUS_ZOMBIE
