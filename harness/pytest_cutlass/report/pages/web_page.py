"""`report.html`: one file, which loads nothing and runs no script."""

from functools import cache

import jinja2
from markupsafe import Markup

from pytest_cutlass.report import wording
from pytest_cutlass.report.pages import drawing, evidence, speed
from pytest_cutlass.report.pages.view import View
from pytest_cutlass.report.schema import Report

_LONGEST_TEXT = 3000


def html(report: Report) -> str:
    """Render the page, to be saved as UTF-8. Every list has a cap, and says what it leaves out."""
    return _environment().get_template("page.html").render(view=View(report))


def _shown(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return wording.legible(str(value), _LONGEST_TEXT) if is_text else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(drawing=drawing, evidence=evidence, speed=speed, wording=wording)
    return environment
