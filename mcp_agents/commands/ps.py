"""`mcp-agents ps`: the turns of all of this user's bridges."""

import argparse
import sys
import time
from collections.abc import Iterator

import msgspec
from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from mcp_agents import presence
from mcp_agents.commands import display, terminal
from mcp_agents.commands.display import duration, one_line
from mcp_agents.commands.parser import Parser
from mcp_agents.jobs.record import Record
from mcp_agents.jsonl import Json
from supervisors import Node

MAX_ON_A_SCREEN = 50
Row = tuple[Record, str | None]  # A job has its bridge's project only while it runs.


def _table(rows: list[Row], width: int) -> Iterator[Text]:
    places = [display.place(project or job.cwd) for job, project in rows]
    tool_width = max(len(job.tool) for job, _ in rows)
    place_width = min(max(map(len, ["PROJECT", *places])), max(width // 5, 12))

    def line(*cells: str, styles: tuple[str, str] = ("", ""), base: str = "") -> Text:
        label, tool, state, age, idle, place, title = cells
        if len(place) > place_width:  # The end of a path says the most.
            place = f"…{place[1 - place_width :]}"
        text = Text.assemble((f"{label:8}", styles[0]), f"  {tool:{tool_width}}  ", style=base)
        text.append(f"{state:9}", styles[1])
        text.append(f" {age:>6} {idle:>6}  {place:{place_width}}  {title}")
        text.rstrip()
        text.truncate(width, overflow="ellipsis")
        return text

    yield line("JOB", "TOOL", "STATE", "AGE", "IDLE", "PROJECT", "TITLE", base="bold")
    for (job, _), place in zip(rows, places, strict=True):
        state, times = display.state_of(job), map(duration, _age_and_idle(job))
        styles = "cyan", display.STYLES.get(state, "")
        cells = display.label(job), job.tool, state, *times, place, one_line(job.title)
        yield line(*cells, styles=styles)


def _age_and_idle(job: Record) -> tuple[float, float]:
    if not job.terminal:
        return job.elapsed, job.quiet
    age = time.time() - job.created
    return age, max(age - job.elapsed, 0)


def _fields(job: Record, project: str | None) -> Json:
    age, idle = _age_and_idle(job)
    return {
        "id": job.id,
        "tool": job.tool,
        "title": job.title,
        "state": job.state,
        "background": job.background,
        "detached": job.detached,
        "threadId": job.thread_id,
        "cwd": job.cwd,
        "sandbox": job.sandbox,
        "elapsedSeconds": round(age, 1),
        "lastActivitySeconds": round(idle, 1),
        "message": job.phase or job.message,
        "commentary": job.commentary,
        "commentaryEnd": job.commentary_end,
        "command": job.command,
        "waitingForInput": bool(job.requests),
        "project": project,
        "pid": presence.pid_of(job.owner),
    }


def _tree(node: Node, suffix: str = "") -> Tree:
    tree = Tree(Text.assemble(one_line(node.name) + suffix, (f"  {duration(node.age)}", "dim")))
    tree.children = [_tree(child) for child in node.children]
    return tree


def _show_trees(live: terminal.Survey, console: Console, as_json: bool) -> None:
    bridges = sorted({bridge.pid: bridge for bridge in live.bridges}.items())
    if as_json:
        trees = [{"pid": pid, "provider": b.provider, "tree": b.tree} for pid, b in bridges]
        return display.print_json(msgspec.to_builtins(trees))
    for _, bridge in bridges:
        console.print(_tree(bridge.tree, f" ({bridge.provider})"))
    if not bridges:
        display.note("No bridge is loaded. One loads at its first tool call.")


async def _finished(jobs: terminal.Jobs, limit: int, running: set[str]) -> list[Row]:
    kept, older, troubles = await jobs.newest(limit)
    for trouble in troubles:
        display.note(f"warning: {trouble.message}")
    if older:
        display.note(f"{older} older jobs are left out. A pipe gets them all.")
    return [(job, None) for job in reversed(kept) if job.id not in running]


async def _show(options: argparse.Namespace, jobs: terminal.Jobs) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # Nothing is cut or wrapped in a pipe.
    live = await terminal.survey()
    rows: list[Row] = list(live.running)
    if options.all:
        limit = MAX_ON_A_SCREEN if console.is_terminal and not options.json else sys.maxsize
        rows[:0] = await _finished(jobs, limit, {job.id for job, _ in rows})
    if options.tree:
        _show_trees(live, console, options.json)
    elif options.json:
        display.print_json([_fields(*row) for row in rows])
    elif rows:
        console.print(*_table(rows, console.width), sep="\n")
    else:
        display.note("No jobs." if options.all else "Nothing runs. --all adds finished jobs.")
    for problem in live.problems:
        display.note(f"warning: {problem}")


def main(arguments: list[str]) -> int:
    parser = Parser("ps", "List the turns of all your bridges.")
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("-a", "--all", action="store_true", help="add the finished ones")
    view.add_argument("--tree", action="store_true", help="show each bridge's supervision tree")
    return terminal.run(parser, arguments, _show)
