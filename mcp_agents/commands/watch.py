"""`mcp-agents watch`: what running agents say and run. It costs the calling model nothing."""

import argparse
from collections.abc import AsyncIterator, Iterator

import trio
from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from mcp_agents.commands import display, terminal
from mcp_agents.commands.display import duration, label, one_line, state_of
from mcp_agents.commands.output import reader_has_left
from mcp_agents.commands.parser import Parser
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.requests import Look
lazy from mcp_agents.mcp import forms

POLL_SECONDS = 0.5
FRAME_LINES = 3  # A panel has two borders and the command.
View = tuple[list[tuple[Record, str]], list[str]]  # It has jobs with their projects, and problems.


def _panel(job: Record, project: str, console: Console, room: int) -> Panel:
    state = state_of(job), display.STYLES.get(state_of(job), "")
    times = f" {duration(job.elapsed)}, idle {duration(job.quiet)}"
    title = Text.assemble((label(job), "bold cyan"), f" {one_line(job.tool)} ", state, times)
    title.stylize_before("default")  # It would otherwise have the border's colour.
    said = Text("\n".join(display.remarks(job.commentary))).wrap(console, console.width - 4)
    now = Text(job.phase, "dim")
    if job.command:
        now = Text(display.command_line(job.command), "yellow")
    now.truncate(console.width - 4, overflow="ellipsis")
    return Panel(
        Group(*(said[-room:] if room > 0 and job.commentary else []), now),
        title=title,
        title_align="left",
        subtitle=Text.assemble((display.place(project), "default")),
        subtitle_align="right",
        border_style="bright_black",
    )


def render(view: View, console: Console) -> Group:
    jobs, problems = view
    room = (console.height - 1 - len(problems)) // max(len(jobs), 1) - FRAME_LINES
    panels = [_panel(job, project, console, room) for job, project in jobs]
    idle = [] if jobs else [Text("Nothing runs. Watching; Ctrl-C leaves.", "dim")]
    return Group(*(Text(problem, "red") for problem in problems), *panels, *idle)


def _news(job: Record, project: str, last: Record | None) -> Iterator[str]:
    if not last or state_of(job) != state_of(last):
        yield f"{state_of(job)} {one_line(job.tool)} {display.place(project)}"
    said, command = (last.commentary_end, last.command) if last else (0, "")
    yield from display.news(job, said, command)


def _new_requests(job: Record, known: set[str]) -> Iterator[str]:
    """Each is given whole, since a client's form has room for only a few lines."""
    for request in job.requests:
        if request.id not in known:
            known.add(request.id)
            yield forms.wording(request.interaction, label(job))


async def _views(directory: terminal.Jobs, only: Record | None) -> AsyncIterator[View]:
    """They come until their reader has left, or the one job has ended."""
    while not reader_has_left():
        live = await terminal.survey(only.owner if only else None)
        jobs = [each for each in live.running if not only or each[0].id == only.id]
        if only and not jobs and not live.problems:
            if (await directory.look(Look(job_id=only.id))).terminal:
                return
            await trio.sleep(POLL_SECONDS)  # Its owner was only out of reach for a moment.
            continue
        yield jobs, live.problems
        await trio.sleep(POLL_SECONDS)


async def _log_what_is_new(views: AsyncIterator[View]) -> None:
    seen: dict[str, Record] = {}
    known: list[str] = []
    asked: set[str] = set()
    async for jobs, problems in views:
        lines = []
        for job, project in jobs:
            lines += [f"{label(job)} {line}" for line in _news(job, project, seen.get(job.id))]
            lines += _new_requests(job, asked)
        now = {job.id: job for job, _ in jobs}
        if problems:  # A job that is out of sight has not ended.
            now = seen | now
        lines += [f"{label(seen[gone])} ended" for gone in seen.keys() - now.keys()]
        lines += [problem for problem in problems if problem not in known]
        print("".join(f"{line}\n" for line in lines), end="", flush=True)
        seen, known = now, problems


async def _watch(options: argparse.Namespace, jobs: terminal.Jobs) -> int:
    only = None if options.job is None else (await jobs.locate(options.job))[0]
    views, console = _views(jobs, only), Console()
    if console.is_interactive:
        asked: set[str] = set()
        with Live(console=console, auto_refresh=False, redirect_stderr=False) as live:
            async for view in views:
                for job, _ in view[0]:
                    for request in _new_requests(job, asked):
                        console.print(Text(request, "yellow"))
                live.update(render(view, console), refresh=True)
    else:
        await _log_what_is_new(views)
    if not only:
        return 0
    job = await jobs.look(Look(job_id=only.id))
    print(f"{label(job)} {job.state}; see mcp-agents result {label(job)}")
    return 0 if job.state == "completed" else 1


def main(arguments: list[str]) -> int:
    about = (
        "Follow what running agents say, and the commands that they run. With JOB, the exit "
        "status is 0 only if it was completed."
    )
    parser = Parser("watch", about)
    parser.add_argument("job", nargs="?", metavar="JOB", help=f"{terminal.JOB_HELP}; default: all")
    return terminal.run(parser, arguments, _watch)
