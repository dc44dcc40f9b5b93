"""Codex's own review: its target, and its findings, which are only in the thread's transcript."""

import os
import shlex
from contextlib import suppress

import msgspec
from msgspec import Struct

from mcp_agents.agents.api import Answer, BaseBranch, Commit, Custom, Finding, ReviewTarget

LEAST_PRIORITY = 3


class _Lines(Struct):
    start: int
    end: int


class _Location(Struct):
    absolute_file_path: str
    line_range: _Lines


class _Finding(Struct):
    title: str
    body: str
    priority: int
    code_location: _Location


class _Output(Struct):
    findings: list[_Finding]
    overall_correctness: str
    overall_explanation: str = ""


class _Payload(Struct):
    review_output: _Output | None = None  # Codex 0.149 has it here, and later ones in `item`.
    item: _Payload | None = None


class _Line(Struct):
    payload: _Payload


def with_focus(target: ReviewTarget, focus: str) -> ReviewTarget:
    """Only a custom target takes words of the caller's, so the others are spelt out."""
    if not focus.strip():
        return target
    match target:
        case Custom(instructions):
            subject = instructions
        case Commit(sha):
            subject = f"Review the changes that commit {sha} introduced."
        case BaseBranch(branch):
            command = f'git diff "$(git merge-base HEAD {shlex.quote(branch)})"'
            subject = f"Review the changes against the base branch {branch}: run `{command}`."
        case _:
            subject = "Review the uncommitted changes: staged, unstaged and untracked files."
    return Custom(f"{subject}\n\nGive prioritized findings, and look above all at this:\n{focus}")


def transcript_size(path: str | None) -> int:
    try:
        return os.path.getsize(path or "")
    except OSError:
        return 0


def _recorded_output(path: str | None, offset: int) -> _Output | None:
    """The last review in the transcript after `offset`."""
    output = None
    with suppress(OSError), open(path or "", "rb") as transcript:
        transcript.seek(offset)
        for line in transcript:
            if b'"review_output"' in line:
                with suppress(msgspec.DecodeError):
                    payload = msgspec.json.decode(line, type=_Line).payload
                    output = (payload.item or payload).review_output or output
    return output


def read_answer(path: str | None, offset: int, text: str) -> Answer:
    """The review that was recorded after `offset`. If it is unreadable, `text` is all there is."""
    output = _recorded_output(path, offset)
    # Codex records an answer that it could not parse as one with no findings and no verdict.
    if output is None or not (output.findings or output.overall_correctness):
        return Answer(text)
    findings = [
        Finding(
            title=each.title,
            body=each.body,
            priority=min(max(each.priority, 0), LEAST_PRIORITY),
            file=each.code_location.absolute_file_path,
            line_start=each.code_location.line_range.start,
            line_end=each.code_location.line_range.end,
        )
        for each in output.findings
    ]
    return Answer(output.overall_explanation or output.overall_correctness or text, findings)
