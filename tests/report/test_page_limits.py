"""Whatever a report holds, its pages stay inert and small."""

import re

import pytest
from msgspec.structs import replace
from report import made_up
from report.made_up import ending, passed, report, timed
from report.markup import both, page, section, summary

from pytest_cutlass.core.measurements import Clocks, State, Trend
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.report.pages.job_summary import markdown
from pytest_cutlass.report.pages.web_page import html
from pytest_cutlass.report.schema import Setup


def saying(text, copies=1):
    """A report with that text in every field that holds any."""
    clocks = Clocks(1, 2, 3, 4, (text,))
    peer = {"peer": text, "peer_version": text, "device": text, "clocks": clocks}
    past = Trend(State.SLOWER, 0.1, 0.02, (0.0, 0.1), text, text, 1, 1, text)
    tests = []
    for copy in range(copies):
        id, detail = f"{text}_{copy}/{text}", f"c{copy} {text}"
        ran = replace(timed(id, trend=past, **peer), ran_on=text)
        slower = ending(ran, Outcome.FAILED, detail, Check.HISTORY)
        tests += [slower, replace(slower, trend=None), timed(f"{id}-dataparallel", **peer)]
        tests += [passed(id, passed=(Check.BOUND,), measures={"bound.share": 0.5})]
        outcomes = Outcome.FAILED, Outcome.KNOWN_FAULT, Outcome.SKIPPED
        tests += [ending(passed(id), outcome, detail) for outcome in outcomes]
    setups = (Setup(text, text, text, text, text, 0, text, text, text, text),) * copies
    texts = (text,) * copies
    return report(*tests, setups=setups, errors=texts, vanished=texts, notes=texts)


HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "`a`` ```",
    "a\n```\n# b\r~~~\n\n- c",
    r"a | b \| c\\",
    "[a](https://example.org) ![b](c) <https://example.org>",
    "@mention #12 :smile: $x$ **b** &amp;",
    "{{ 7 * 7 }} {% raw %} {0}",
]


@both
@pytest.mark.parametrize("text", HOSTILE)
def test_text_from_users_stays_text(render, text):
    def outline(root):
        return [(each.tag, sorted(each.attributes)) for each in root.walk()]

    # Lines and a slash are all that may shape how a text is shown.
    harmless = re.sub(r"[^\r\n/]", "x", text)
    found = render(saying(text))
    assert outline(found) == outline(render(saying(harmless)))
    assert found.all("li")[0].text == " ".join(text.split())


def test_markdown_keeps_text_from_users_in_code_where_github_links_nothing():
    root = summary(saying("@mention"))
    assert "@" in root.text
    assert "@" not in root.raw(without=("code",))


@pytest.mark.parametrize("render", [html, markdown])
def test_control_characters_are_replaced(render):
    output = render(report(notes=("a\x00\x1b\u202e\udc80b",)))
    assert "a\ufffd\ufffd\ufffd\ufffdb" in output


def test_the_page_loads_nothing_and_runs_nothing():
    root = page(made_up.bad_night())
    policies = [each.attributes for each in root.all("meta") if "http-equiv" in each.attributes]
    assert policies[0]["content"].startswith("default-src 'none'; style-src 'unsafe-inline';")
    assert not {"script", "link", "img", "iframe"} & {each.tag for each in root.walk()}
    assert not re.search(r"url\(|@import", root.one("style").raw(without=()))
    sections = [f"#{each.attributes['id']}" for each in root.all("section")]
    assert [each.attributes["href"] for each in root.all("a")] == sections


def test_a_real_night_makes_a_small_page():
    night = made_up.bad_night()
    assert len(night.tests) == 2900
    assert len(html(night).encode()) < 200_000


def test_ten_thousand_failures_are_capped_and_the_caps_are_stated():
    night = made_up.disaster(cases=10_000, causes=10_000, timings=500)
    output = html(night)
    assert len(output.encode()) < 1_000_000
    assert "and 9,900 more; report.json has them all" in output
    assert "and 9,992 more; report.json has them all" in markdown(night)


def test_the_ids_of_one_cause_are_capped():
    found = section(made_up.disaster(cases=1000, causes=1), "failures")
    others = found.all("details")[0]
    assert (others.one("summary").text, len(others.all("li"))) == ("998 others", 50)
    assert others.one("p").text == "and 948 more; report.json has them all"


@pytest.mark.parametrize("character", ["`", "\N{ROCKET}"])
def test_markdown_stays_far_below_githubs_limit(character):
    assert len(markdown(saying(character * 20_000, copies=70)).encode()) < 2**20 / 2
