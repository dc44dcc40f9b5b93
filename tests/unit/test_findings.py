"""Reading a reviewer's answer, merging several, and fitting them into replies."""

import json

import pytest

from mcp_agents.agents.api import Finding
from mcp_agents.commands import review_report
from mcp_agents.errors import ToolError
from mcp_agents.jobs.record import Record
from mcp_agents.mcp import budget, views
from mcp_agents.turns import findings
from mcp_agents.turns.findings import Scope, Verdict
from mcp_agents.turns.outcome import Outcome

BUG = {"title": "T", "body": "B", "priority": 1, "file": "a", "lineStart": 2, "lineEnd": 3}


def report(*found):
    return json.dumps({"summary": "Verdict", "findings": found}, indent=1)


def finding(title, priority=2, start=1, end=1, file="a", body="", **more):
    place = {"file": file, "line_start": start, "line_end": end}
    return Finding(title=title, body=body, priority=priority, **place, **more)


def job(*found):
    scope, verdict = Scope(what="it", files=1), Verdict("Verdict", list(found))
    outcome = Outcome(reviewed=scope, findings=verdict.findings, summary=verdict.summary)
    fields = {"id": "j", "tool": "review", "owner": "o", "created": 0, "state": "completed"}
    return Record(**fields, outcome=outcome, result=findings.in_words(scope, verdict))


def test_a_report_is_read_from_among_words_which_are_kept():
    text = (
        f"I looked {{closely}}.\n```json\n{report(BUG | {'priority': '1', 'more': 0})}\n```\nBye."
    )
    wanted = [finding("T", 1, 2, 3, body="B")]
    assert findings.parse(text) == Verdict("I looked {closely}.\n\nVerdict\n\nBye.", wanted)
    assert findings.parse(report()) == Verdict("Verdict", [])
    placeless = {"title": "\ud83d", "body": "", "priority": 0}
    assert findings.parse(report(placeless)).findings == [finding("\ufffd", 0, 0, 0, file="")]


@pytest.mark.parametrize(
    "text",
    [
        "No findings.",
        report(BUG)[:-5],
        report(BUG, {"title": "Half of one"}),
        report(BUG | {"priority": 5}),
        report() + report(BUG),
        'It wrongly prints {"findings": []} on an error.',
        '{"summary": ' + "[" * 100_000,
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_never_an_empty_list(text):
    assert findings.parse(text) == Verdict(text, None)


def test_findings_on_the_same_lines_stand_together_and_none_is_lost():
    same, nowhere = finding("same", 2, 10, 12), finding("nowhere", 0, 10, 99, unlocated=True)
    one = job(same, finding("next", 1, 13, 13), finding("other file", 3, 10, 10, "b"), nowhere)
    two = job(finding("worst", 0, 12, 12), same)
    opinions = [review_report.Opinion("one", one), review_report.Opinion("two", two)]
    listed = review_report.as_data(opinions)["findings"]
    assert [(each["group"], each["title"], each["agents"]) for each in listed] == [
        (1, "worst", ["two"]),
        (1, "same", ["one", "two"]),
        (2, "nowhere", ["one"]),
        (3, "next", ["one"]),
        (4, "other file", ["one"]),
    ]


def test_a_review_of_nothing_or_of_a_part_does_not_look_clean():
    empty = review_report.Opinion("claude", refusal=ToolError("nothing_to_review", "Nothing"))
    assert review_report.as_data([empty])["findings"] is None
    partial = job()
    partial.outcome.reviewed = Scope(what="it", files=2, not_shown=1)
    assert review_report.Opinion("opencode", job()).is_whole
    assert not review_report.Opinion("opencode", partial).is_whole


@pytest.mark.parametrize(("count", "length"), [(200, 500), (1, 50_000)])
def test_long_findings_are_whole_or_counted(count, length):
    record = job(*(finding(f"<{n}>", body="x" * length) for n in range(count)))
    shown = views.Views("claude")
    answer = shown.answer(record)
    assert len(answer.data["findings"]) == answer.text.count("x" * length) == count
    assert "ifCut" in answer.data and "xxx" not in answer.footer
    for reply in (shown.result(record, 0), shown.waited([record])):
        (data,) = reply.data.get("jobs", [reply.data])
        assert budget.size(reply) < budget.REPLY_BYTES
        assert data.get("findings") != [] and data["done"] is False
        assert len(data.get("findings", [])) + data["findingsOmitted"] == count
