"""The `pytest-cutlass` command."""

import contextlib
import importlib.metadata
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pytest
import typer
import typer.core

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.plugin.state import session_of, task_of
from pytest_cutlass.report.account import account
from pytest_cutlass.report.compare import Status, compare, out_of_order
from pytest_cutlass.report.doctor import examine
from pytest_cutlass.report.folder import is_stale
from pytest_cutlass.report.history.trends import read_overviews
from pytest_cutlass.report.progress import show_progress
from pytest_cutlass.report.schema import load_report
from pytest_cutlass.report.wording import table
from pytest_cutlass.runner.listing import case_ids, tests_by_kernel
from pytest_cutlass.runner.session import Session
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.toolchain.binary import NotBuilt
from pytest_cutlass.toolchain.cutlass import find_cutlass
from pytest_cutlass.toolchain.processes import termination_as_interrupt
from pytest_cutlass.toolchain.store import writable_folder

app = typer.Typer(
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
)
_STRICT = "Changed bits and new spills give 1, and a doubtful speed 125."
Globs = list[str] | None
_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def _globs(help: str, *names: str) -> Any:
    return typer.Option(*names, metavar="GLOB", help=f"{help} May be repeated.")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(importlib.metadata.version("pytest-cutlass"))
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    """A conformance suite for CUTLASS kernels."""


@app.command()
def doctor(
    cutlass_dir: Annotated[Path | None, typer.Option(help="A CUTLASS source tree.")] = None,
) -> None:
    """Name the GPU, driver, compilers and CUTLASS, and say how to get what is missing."""
    with _usage_errors():
        findings = examine(find_cutlass(cutlass_dir and cutlass_dir.expanduser()))
    print(*table([(each.name, each.text) for each in findings]), sep="\n")
    raise typer.Exit(any(each.blocks_builds for each in findings))


@app.command("list", context_settings=_PASS_ON)
def list_selection(
    context: typer.Context,
    cases: Annotated[bool, _flag("--cases", "One line a case.")] = False,
) -> None:
    """Show what a selection holds. Takes pytest's -m, -k and --cutlass-* options."""
    _, tasks = _select(context.args)
    print(*(case_ids(tasks) if cases else tests_by_kernel(tasks)), sep="\n")


@app.command(context_settings=_PASS_ON)
def build(
    context: typer.Context,
    cutlass_prebuilt: Annotated[
        Path | None, typer.Option(help="Also put the binaries in this folder, for another machine.")
    ] = None,
) -> None:
    """Compile a selection into the cache. Takes pytest's -m, -k and --cutlass-* options."""
    session, tasks = _select(context.args)
    with _usage_errors():
        if not (kernels := [x.kernel for x in tasks if x.kernel and not x.kernel.why_impossible]):
            raise BadInput("the selection holds no kernel to compile")
        folder = cutlass_prebuilt and writable_folder("--cutlass-prebuilt", cutlass_prebuilt)
        session.build(kernels)
        if folder:
            session.builder.export(session.binaries, folder)
    failures = {k: result for k, result in session.binaries.items() if isinstance(result, NotBuilt)}
    for kernel, failure in failures.items():
        _warn(f"{kernel.id}: {failure.reason}")
    built = len(session.binaries) - len(failures)
    print(f"{built} of {len(session.binaries)} kernels built, in {folder or session.builder.cache}")
    raise typer.Exit(bool(failures))


class _ForBisect(typer.core.TyperCommand):
    """`git bisect run` would take a usage error's status for that of a bad commit."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        try:
            return super().parse_args(context, arguments)
        except Exception as error:
            if getattr(error, "exit_code", 0):
                error.exit_code = Status.UNTESTABLE  # type: ignore[attr-defined]
            raise


@app.command("compare", cls=_ForBisect)
def compare_reports(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A report.json, or its folder.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, after the change.")],
    strict: Annotated[bool, _flag("--strict", _STRICT)] = False,
    in_full: Annotated[bool, _flag("--all", "Name every case.")] = False,
    any_order: Annotated[bool, _flag("--any-order", "NEW may be from before OLD's run.")] = False,
) -> None:
    """Say what changed between two reports. Exits with 1 for a regression, 125 for no verdict."""
    with _usage_errors(Status.UNTESTABLE):
        reports = load_report(old.expanduser()), load_report(new.expanduser())
    staleness = "" if any_order else out_of_order(*reports)
    if is_stale(new.expanduser()):
        staleness = f"the last run into {new} left no results, and its report is an earlier run's"
    comparison = compare(*reports, staleness)
    status = comparison.status(strict)
    typer.echo("\n".join(account(comparison, status, in_full)))
    raise typer.Exit(status)


@app.command()
def history(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="As given to --cutlass-history.")],
    cases: Annotated[Globs, _globs("Show only these cases.", "--case")] = None,
    accept: Annotated[Globs, _globs("Take these cases' slowdown or absence as meant.")] = None,
) -> None:
    """Show each case's trend, and when a slowdown began. Exits with 1 if one is not accepted.

    Exits with 125 if a file that cannot be read may hide one.
    """
    with _usage_errors():
        overviews = read_overviews(folder, [each for each in (cases, accept) if each], _warn)
        texts = ["\n".join(each.accept() if accept else each.lines()) for each in overviews]
    typer.echo("\n\n".join(texts))
    if not accept and any(each.is_slower for each in overviews):
        raise typer.Exit(Status.BAD)
    if not accept and (errors := [it.harness_error for it in overviews if it.harness_error]):
        _warn("\n".join(errors))
        raise typer.Exit(Status.UNTESTABLE)


@app.command()
def compress(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A safetensors file or a model's folder.")
    ],
    target: Annotated[str, typer.Argument(metavar="OUT", help="The file or folder to write.")],
    arch: Annotated[
        str | None, typer.Option(help="The kernel's, such as sm90. FP4 needs none.")
    ] = None,
    tile_k: Annotated[int | None, typer.Option(help="The kernel's K tile, for sm90.")] = None,
    prune: Annotated[bool, _flag("--prune", "Zero the smaller half of each group first.")] = False,
    dtype: Annotated[
        str | None, typer.Option(help="Convert to f16 or bf16, or quantise to nvfp4 or mxfp4.")
    ] = None,
    scale_rounding: Annotated[
        str | None, typer.Option(help="Of mxfp4's scales: cutlass (the default) or ocp.")
    ] = None,
    fp4: Annotated[bool, _flag("--fp4", "Take only the matrices of packed FP4.")] = False,
    include: Annotated[Globs, _globs("Compress only these. --prune and --dtype need it.")] = None,
    exclude: Annotated[Globs, _globs("Copy these as they are.")] = None,
    transpose: Annotated[Globs, _globs("These have K as their first extent.")] = None,
    restore: Annotated[bool, _flag("--restore", "Make a compressed file dense again.")] = False,
    force: Annotated[bool, _flag("--force", "Replace an OUT that exists.")] = False,
) -> None:
    """Pack a checkpoint's sparse matrices for CUTLASS's kernels, one tensor at a time."""
    from pytest_cutlass.ops.checkpoint import compress_model, restore_model
    from pytest_cutlass.ops.selection import Request
    from pytest_cutlass.report.converted import describe

    options = arch, tile_k, prune, dtype, scale_rounding, fp4
    globs = include or (), exclude or (), transpose or ()
    with _usage_errors(), termination_as_interrupt(), show_progress("tensors") as progress:
        if target.endswith(os.sep) and not source.is_dir():
            raise BadInput(f"{target} names a folder; name a file to write")
        if restore and any([*options, *globs]):
            raise BadInput("--restore takes no other option: the file records how it was packed")
        if restore:
            converted = restore_model(source, Path(target), force, progress)
        else:
            request = Request(*options, *globs)
            converted = compress_model(source, Path(target), request, force, progress)
    print(*describe(converted, target), sep="\n")


class _Selection:
    session: Session
    tasks: list[Task]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.session = session_of(session.config)
        self.tasks = [task for task in map(task_of, session.items) if task]


def _select(arguments: list[str]) -> tuple[Session, list[Task]]:
    """pytest does the selecting, so that a selection here means what it means there."""
    selection, output = _Selection(), io.StringIO()
    ours = ["--pyargs", "pytest_cutlass.cases", "--collect-only", "-qq", "--rootdir=."]
    ours.append("-Wignore::pytest.PytestAssertRewriteWarning")  # we have imported the plugin
    # pytest-benchmark makes its storage folder in every run.
    with contextlib.redirect_stdout(output), tempfile.TemporaryDirectory() as storage:
        status = pytest.main([*ours, f"--benchmark-storage={storage}", *arguments], [selection])
    if status != pytest.ExitCode.OK:
        if status == pytest.ExitCode.NO_TESTS_COLLECTED:
            _warn("the selection is empty")
        elif status != pytest.ExitCode.USAGE_ERROR:  # which pytest has printed
            _warn(output.getvalue())
        raise typer.Exit(status)
    for match in selection.session.matches:
        _warn(str(match))
    return selection.session, selection.tasks


@contextlib.contextmanager
def _usage_errors(status: int = pytest.ExitCode.USAGE_ERROR) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        _warn(f"ERROR: {error}")
        raise typer.Exit(status) from None


def _warn(text: str) -> None:
    typer.echo(text, err=True)
