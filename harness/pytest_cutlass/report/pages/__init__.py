"""A report for people to read: one HTML page, and Markdown for a CI job's summary."""

from pytest_cutlass.report.pages.job_summary import markdown
from pytest_cutlass.report.pages.web_page import html

__all__ = ["html", "markdown"]
