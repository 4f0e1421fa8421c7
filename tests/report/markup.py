"""A report's pages as trees that tests can search."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from pytest_cutlass.report.pages.job_summary import markdown
from pytest_cutlass.report.pages.web_page import html


@dataclass
class Node:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def walk(self):
        for child in self.children:
            if isinstance(child, Node):
                yield child
                yield from child.walk()

    def all(self, tag, named=None):
        """Find the descendants with that tag and, if given, that id or class."""
        return [
            each
            for each in self.walk()
            if each.tag == tag
            and named in (None, each.attributes.get("id"), each.attributes.get("class"))
        ]

    def one(self, tag, named=None):
        (found,) = self.all(tag, named)
        return found

    def raw(self, without=("style",)):
        parts = (each if isinstance(each, str) else each.raw(without) for each in self.children)
        gap = " " if self.tag in ("dt", "dd", "p", "small", "td", "th") else ""
        return gap + ("" if self.tag in without else "".join(parts)) + gap

    @property
    def text(self):
        return " ".join(self.raw().split())

    @property
    def rows(self):
        cells = (
            [each for each in row.walk() if each.tag in ("td", "th")] for row in self.all("tr")
        )
        return [[cell.text for cell in row] for row in cells]


class Parser(HTMLParser):
    """Insists that every element is closed in order."""

    def __init__(self, source):
        super().__init__()
        self.open = [Node("", {})]
        self.feed(source)
        (self.root,) = self.open

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(node := Node(tag, dict(attributes)))
        if tag not in ("meta", "wbr", "br"):
            self.open.append(node)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def page(report):
    return Parser(html(report)).root


def summary(report):
    return Parser(MarkdownIt().enable(["table", "strikethrough"]).render(markdown(report))).root


def section(report, id):
    return page(report).one("section", id)


both = pytest.mark.parametrize("render", [page, summary])
