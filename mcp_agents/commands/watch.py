"""`mcp-agents watch`: what running agents say and run. It costs the calling model nothing."""

import argparse
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import trio
from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from mcp_agents.children import printable
from mcp_agents.commands import terminal
from mcp_agents.commands.terminal import Sighting, duration, one_line
from mcp_agents.commands.usage import Parser

INTERVAL = 0.5
FRAME_LINES = 3  # of a panel: two borders and the command

View = tuple[list[Sighting], list[str]]  # jobs, and problems


def _said(text: str) -> list[str]:
    return [line for line in printable(text).splitlines() if line.strip()]


def _command(command: str) -> str:
    with suppress(ValueError):
        match shlex.split(command):
            case [shell, "-c" | "-lc", script] if shell.endswith("sh"):  # Codex wraps each so.
                command = script
    return f"$ {one_line(command)}"


def _panel(each: Sighting, console: Console, room: int) -> Panel:
    job, state = each.job, (each.state, terminal.STYLES.get(each.state, ""))
    times = f" {duration(job.elapsed_seconds)}, idle {duration(job.last_activity_seconds)}"
    title = Text.assemble((each.label, "bold cyan"), f" {one_line(job.tool)} ", state, times)
    title.stylize_before("default")  # rather than the border's colour
    said = Text("\n".join(_said(job.commentary))).wrap(console, console.width - 4)
    now = Text(_command(job.command), "yellow") if job.command else Text(job.message, "dim")
    now.truncate(console.width - 4, overflow="ellipsis")
    return Panel(
        Group(*(said[-room:] if room > 0 and job.commentary else []), now),
        title=title,
        title_align="left",
        subtitle=Text.assemble((each.place, "default")),
        subtitle_align="right",
        border_style="bright_black",
    )


def render(view: View, console: Console) -> Group:
    jobs, problems = view
    room = (console.height - 1 - len(problems)) // max(len(jobs), 1) - FRAME_LINES
    panels = [_panel(each, console, room) for each in jobs]
    idle = [] if jobs else [Text("Nothing runs. Watching; Ctrl-C leaves.", "dim")]
    return Group(*(Text(problem, "red") for problem in problems), *panels, *idle)


def _news(each: Sighting, last: Sighting | None) -> Iterator[str]:
    job = each.job
    if not last or each.state != last.state:
        yield f"{each.state} {one_line(job.tool)} {each.place}"
    if fresh := job.commentary_end - (last.job.commentary_end if last else 0):
        yield from (f"> {line}" for line in _said(job.commentary[-fresh:]))
    if job.command and job.command != (last and last.job.command):
        yield _command(job.command)


async def _views(only: Sighting | None) -> AsyncIterator[View]:
    """Without end, or until the one job has ended."""
    while True:
        live = await terminal.survey(only.address if only else None)
        jobs = [each for each in live.running if not only or each.job.id == only.job.id]
        if only and not jobs and not live.problems:
            return
        yield jobs, live.problems
        await trio.sleep(INTERVAL)


async def _watch(options: argparse.Namespace) -> None:
    only = None if options.job is None else await terminal.find(options.stores, options.job)
    console = Console()
    if console.is_interactive:
        with Live(console=console, auto_refresh=False, redirect_stderr=False) as live:
            async for view in _views(only):
                live.update(render(view, console), refresh=True)
    else:  # a log of what is new
        seen: dict[str, Sighting] = {}
        known: list[str] = []
        async for jobs, problems in _views(only):
            lines = [f"{e.label} {line}" for e in jobs for line in _news(e, seen.get(e.job.id))]
            now = {each.job.id: each for each in jobs}
            if problems:  # A job that is out of sight has not ended.
                now = seen | now
            lines += [f"{seen[gone].label} ended" for gone in seen.keys() - now.keys()]
            lines += [problem for problem in problems if problem not in known]
            print("".join(f"{line}\n" for line in lines), end="", flush=True)
            seen, known = now, problems
    if only:
        kept = await terminal.stored(options.stores, only.job.id)
        ending = f"{kept[0].state}; see mcp-agents result {only.label}" if kept else "ended"
        print(only.label, ending)


def main(arguments: list[str]) -> int:
    about = "Follow what running agents say, and the commands that they run."
    parser = Parser("watch", about)
    parser.add_argument("job", nargs="?", metavar="JOB", help=f"{terminal.JOB_HELP}; default: all")
    trio.run(_watch, terminal.parse(parser, arguments))
    return 0
