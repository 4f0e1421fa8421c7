"""The progress of a long job."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn


@contextlib.contextmanager
def show_progress(job: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar on a terminal and plain lines in a log, but only once some work is reported."""
    console = Console(stderr=True, highlight=False)
    columns = SpinnerColumn(), job, BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, TimeElapsedColumn(), console=console)
    task = bar.add_task("")

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if console.is_interactive:
            bar.start()
        else:
            console.print(f"{job}: {done} of {total} ({bar.tasks[0].elapsed:.0f} s)")

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
