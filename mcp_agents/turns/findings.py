"""A reviewer's answer as findings: read, checked against the reviewed tree, and put into words."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from mcp_agents import jsonl
from mcp_agents.agents.api import Answer, Finding
from mcp_agents.agents.terms import Terms
from mcp_agents.jsonl import Json
from mcp_agents.workspace import git
from mcp_agents.workspace.review_diff import count_lines

PRIORITIES = range(4)
LONGEST_PATH = 1000
UNREADABLE = "the answer could not be read as findings, so there is no list of them; read its text"


def _object(**properties: Json) -> Json:
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **required}


_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_FINDING = _object(
    title=_TEXT,
    body=_TEXT | {"description": "The defect and its evidence"},
    priority=_NUMBER | {"enum": list(PRIORITIES)},
    file=_TEXT,
    lineStart=_NUMBER,
    lineEnd=_NUMBER,
)
SCHEMA = _object(
    summary=_TEXT | {"description": "Your verdict, in a few sentences"},
    findings={"type": "array", "items": _FINDING},
)
FORMAT_IN_WORDS = """\
Answer with one JSON object of this form. With no defect, the list of findings is empty.
{"summary": "<your verdict, in a few sentences>", "findings": [{"title": "<one line>", \
"body": "<the defect and its evidence>", "priority": <0 to 3>, "file": "<path>", \
"lineStart": <number>, "lineEnd": <number>}]}"""


class Scope(Struct, frozen=True, rename="camel", omit_defaults=True, kw_only=True):
    """What was reviewed. The numbers count files."""

    what: str
    base: str | None = None
    commit: str | None = None  # Without one, the work tree was reviewed.
    files: int = 0
    withheld: int = 0  # The reviewer may not read these.
    not_shown: int = 0  # The diff in the prompt had no room for these.


class Verdict(Struct, frozen=True):
    summary: str
    findings: list[Finding] | None  # If the answer is unreadable, all of it is in `summary`.


# Reading.


class _Reported(Struct, rename="camel"):
    """A finding from a model that was held to no schema."""

    title: str
    body: str
    priority: int
    file: str | None = None
    line_start: int | None = None
    line_end: int | None = None

    def finding(self) -> Finding:
        if self.priority not in PRIORITIES:
            raise ValueError("its scale is not ours, and may run the other way")
        start = self.line_start or 0
        return Finding(
            title=self.title,
            body=self.body,
            priority=self.priority,
            file=self.file or "",
            line_start=start,
            line_end=self.line_end or start,
        )


class _Report(Struct):
    summary: str
    findings: list[_Reported]


_REPORT_START = re.compile(r'\{\s*"(?:summary|findings)"\s*:')


def parse(text: str) -> Verdict:
    """Find the report in an answer, and keep the words around it in the summary.

    One bad finding, or a second report, makes it all unreadable, as a part could look clean.
    """
    unreadable = Verdict(text, None)
    if not (start := _REPORT_START.search(text)):
        return unreadable
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        # Encoding it again replaces lone surrogates, which could not be stored.
        report = msgspec.json.decode(jsonl.encode(value), type=_Report, strict=False)
        findings = [each.finding() for each in report.findings]
    except ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError:
        return unreadable
    if _REPORT_START.search(text, end):
        return unreadable
    before = text[: start.start()].rstrip().removesuffix("```json").removesuffix("```")
    after = text[end:].lstrip().removeprefix("```")
    paragraphs = (each.strip() for each in (before, report.summary, after))
    return Verdict("\n\n".join(filter(None, paragraphs)), findings)


async def verdict_of(answer: Answer, scope: Scope, terms: Terms, *, is_native: bool) -> Verdict:
    """The answer with its findings checked against the reviewed tree, and put worst first."""
    verdict = Verdict(answer.text, answer.findings)
    if not is_native:
        verdict = await trio.to_thread.run_sync(parse, answer.text)
    if not (findings := verdict.findings):
        return verdict
    meanings = await trio.to_thread.run_sync(_meanings, findings, terms)
    paths = {path for each in meanings.values() for path in each}
    try:
        lengths = await count_lines(terms.top, scope.commit, paths, terms.may_read)
    except git.FAILURES:
        lengths = {}  # The findings are worth more than the check of their places.
    located = await trio.to_thread.run_sync(_located, findings, meanings, lengths)
    return Verdict(verdict.summary, located)


# Places.


def _meanings(findings: Sequence[Finding], terms: Terms) -> dict[str, list[str]]:
    """For each name of a file, the paths from the root that it may mean, likeliest first."""
    meanings = {}
    for name in {finding.file for finding in findings}:
        guesses = [terms.top / name, terms.cwd / name, terms.top / name.removeprefix("b/")]
        normal = (Path(os.path.normpath(guess)) for guess in guesses)
        inside = [str(path.relative_to(terms.top)) for path in normal if terms.top in path.parents]
        meanings[name] = inside if name and len(name) <= LONGEST_PATH else []
    return meanings


def _located(
    findings: Sequence[Finding], meanings: dict[str, list[str]], lengths: dict[str, int]
) -> list[Finding]:
    def locate(finding: Finding) -> Finding:
        paths = meanings[finding.file]
        existing = [path for path in paths if path in lengths]
        file = (existing or paths or [finding.file])[0]
        start, end = sorted((finding.line_start, finding.line_end))
        exists = start >= 1 and end <= lengths.get(file, 0)
        title = re.sub(rf"^\[P{finding.priority}\]\s*", "", finding.title)
        place = {"file": file, "line_start": start, "line_end": end, "unlocated": not exists}
        return replace(finding, title=title, **place)

    return sorted(map(locate, findings), key=rank)


def rank(finding: Finding) -> tuple[int, bool, str, int]:
    return finding.priority, finding.unlocated, finding.file, finding.line_start


# Words.


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number or 'no'} {noun}s"


def lines_of(finding: Finding) -> str:
    start, end = finding.line_start, finding.line_end
    return str(start) if start == end else f"{start}-{end}"


def place_of(finding: Finding) -> str:
    place = finding.file or "no file"
    if finding.line_end:
        place += f":{lines_of(finding)}"
    return f"{place} (no such place)" if finding.unlocated else place


def heading(scope: Scope) -> str:
    files = f", in {counted(scope.files, 'file')}" if scope.files else ""
    return f"Reviewed {scope.what}{files}"


def in_words(scope: Scope, verdict: Verdict) -> str:
    """The text form of a review, which says all that its data does."""
    if verdict.findings is None:
        return f"{heading(scope)}. The answer is not a list of findings:\n\n{verdict.summary}"
    parts = [f"{heading(scope)}: {counted(len(verdict.findings), 'finding')}.", verdict.summary]
    for finding in verdict.findings:
        parts.append(f"[P{finding.priority}] {finding.title}\n{place_of(finding)}\n{finding.body}")
    return "\n\n".join(filter(None, parts))
