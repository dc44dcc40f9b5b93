"""Several agents' reviews as one list."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from mcp_agents.agents import registry
from mcp_agents.agents.api import Finding
from mcp_agents.children import printable
from mcp_agents.commands import display
from mcp_agents.errors import ToolError
from mcp_agents.jobs.record import Record
from mcp_agents.jsonl import Json
from mcp_agents.mcp import views
from mcp_agents.turns import findings
from mcp_agents.turns.outcome import Outcome
from mcp_agents.turns.review import NOTHING_TO_REVIEW

WIDEST = 100
PRIORITY_STYLES = {0: "bold red", 1: "bold yellow"}


@dataclass
class Opinion:
    """One agent's review. It has neither a job nor a refusal if it was stopped before it began."""

    agent: str
    job: Record | None = None
    refusal: ToolError | None = None

    @property
    def outcome(self) -> Outcome:
        return self.job.outcome if self.job else Outcome()

    @property
    def error(self) -> Json | None:
        if self.refusal:
            return self.refusal.payload()
        return self.job.error if self.job else None

    @property
    def error_code(self) -> str | None:
        return self.error["code"] if self.error else None

    @property
    def is_whole(self) -> bool:
        """Whether a lack of findings means anything. With a shell, an agent can get any diff."""
        scope = self.outcome.reviewed
        if self.outcome.findings is None or scope is None:
            return False
        return not scope.not_shown or registry.load(self.agent).capabilities.shell


class Entry(NamedTuple):
    finding: Finding
    agents: list[str]


def distinct(opinions: Sequence[Opinion]) -> list[Entry]:
    """Only findings that are the same to the letter become one: near ones may be two defects."""
    agents: dict[Finding, dict[str, None]] = {}
    for opinion in opinions:
        for finding in opinion.outcome.findings or []:
            agents.setdefault(finding, {})[opinion.agent] = None
    return [Entry(finding, list(names)) for finding, names in agents.items()]


def grouped(opinions: Sequence[Opinion]) -> list[list[Entry]]:
    """Findings whose lines overlap form a group. The worst come first, in each and among them."""
    groups: list[list[Entry]] = []
    reach = "", 0  # The groups so far cover the lines up to this file and line.
    by_place = sorted(distinct(opinions), key=lambda entry: findings.rank(entry.finding)[1:])
    for entry in by_place:
        finding = entry.finding
        if finding.unlocated or (finding.file, finding.line_start) > reach:
            groups.append([])
        groups[-1].append(entry)
        reach = max(reach, (finding.file, finding.line_end))
    for group in groups:
        group.sort(key=lambda entry: findings.rank(entry.finding))
    return sorted(groups, key=lambda group: findings.rank(group[0].finding))


def as_data(opinions: Sequence[Opinion]) -> Json:
    listed = [
        msgspec.to_builtins(finding) | {"agents": agents, "group": number}
        for number, group in enumerate(grouped(opinions), 1)
        for finding, agents in group
    ]
    reviews = [
        {"agent": each.agent} | (views.whole(each.job) if each.job else each.error or {})
        for each in opinions
    ]
    has_a_list = any(each.outcome.findings is not None for each in opinions)
    return {"findings": listed if has_a_list else None, "reviews": reviews}


# For people.


def _wrapped(text: str, first: str = "", rest: str = "") -> Iterator[str]:
    """Each line keeps its own indentation, and fenced code is left as it is."""
    width = min(shutil.get_terminal_size().columns, WIDEST)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    is_code = False
    for line in printable(text).strip("\n").expandtabs(4).splitlines() or [""]:
        is_code ^= line.lstrip().startswith("```")
        if is_code or not line.strip():
            yield (first + line).rstrip()
        else:
            hanging = rest + " " * (len(line) - len(line.lstrip().removeprefix("- ")))
            wrapper.initial_indent, wrapper.subsequent_indent = first, hanging
            yield from wrapper.wrap(line)
        first = rest


def _block(text: str, first: str = "", rest: str = "", style: str = "") -> Text:
    return Text("\n".join(_wrapped(text, first, rest)), style)


def _group(group: Sequence[Entry]) -> Iterator[Text]:
    start = min(entry.finding.line_start for entry in group)
    end = max(entry.finding.line_end for entry in group)
    place = findings.place_of(replace(group[0].finding, line_start=start, line_end=end))
    yield Text(display.one_line(place), "cyan")
    for finding, agents in group:
        source = ", ".join(agents)
        if (finding.line_start, finding.line_end) != (start, end):
            source += f"; at line {findings.lines_of(finding)}"
        title = f"{display.one_line(finding.title)} ({source})"
        style = PRIORITY_STYLES.get(finding.priority, "bold")
        yield _block(title, f"  P{finding.priority} ", " " * 5, style)
        if finding.body.strip():
            yield _block(finding.body, " " * 5, " " * 5)


def _closing_words(opinion: Opinion) -> Iterator[Text]:
    outcome = opinion.outcome
    if opinion.error:
        tally = "did not finish"
    elif outcome.findings is None:
        tally = "gave no list of findings"
    else:
        tally = findings.counted(len(outcome.findings), "finding")
    yield Text(f"{opinion.agent}: {tally}", "bold")
    if words := (outcome.summary or outcome.partial).strip():
        yield _block(words, "  ", "  ")
    if outcome.thread_id and not opinion.error:
        yield Text(f"  thread {outcome.thread_id}", "dim")


def show(opinions: Sequence[Opinion]) -> None:
    """Prints nothing if no review has ended: an empty list would look clean."""
    scopes = [each.outcome.reviewed for each in opinions if not each.error]
    if not (headings := [findings.heading(scope) for scope in scopes if scope]):
        return
    parts = [[_block(f"{display.one_line(each)}.") for each in dict.fromkeys(headings)]]
    parts += [list(_group(group)) for group in grouped(opinions)]
    parts += [list(_closing_words(each)) for each in opinions if each.job or each.refusal]
    console = Console()
    with console.capture() as captured:
        for part in parts:
            console.print("", *part, sep="\n", soft_wrap=True)
    # On a terminal, blank lines set it off from what goes to stderr before and after.
    text = captured.get() + "\n" if sys.stdout.isatty() else captured.get().lstrip("\n")
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def troubles(opinions: Sequence[Opinion]) -> Iterator[str]:
    """Each warning and error once, naming its agents unless it concerns them all."""
    agents: dict[tuple[str, str], list[str]] = {}
    for opinion in opinions:
        said = [("warning", warning) for warning in opinion.outcome.warnings]
        if error := opinion.error:
            kind = "note" if error["code"] == NOTHING_TO_REVIEW else "error"
            said.append((kind, error["message"]))
        for each in said:
            agents.setdefault(each, []).append(opinion.agent)
    for (kind, text), names in agents.items():
        who = "" if len(names) == len(opinions) else f"{', '.join(names)}: "
        yield f"{kind}: {who}{text}"


def show_note(line: str) -> None:
    display.note("\n".join(_wrapped(display.one_line(line), "", "  ")))
