"""`mcp-agents ps`: the turns and jobs of all of this user's bridges."""

import argparse
import json
from collections.abc import Iterator

import msgspec
import trio
from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from mcp_agents.commands import terminal
from mcp_agents.commands.terminal import Sighting, duration, one_line
from mcp_agents.commands.usage import Parser
from mcp_agents.jobs import control
from supervisors import Node


def _table(jobs: list[Sighting], width: int) -> Iterator[Text]:
    tools = max(len(each.job.tool) for each in jobs)

    def row(*cells: str, styles: tuple[str, str] = ("", ""), base: str = "") -> Text:
        label, tool, state, age, idle, place = cells
        line = Text.assemble((f"{label:8}", styles[0]), f"  {tool:{tools}}  ", style=base)
        line.append(f"{state:9}", styles[1]).append(f" {age:>6} {idle:>6}  ")
        room = max(width - len(line), 8)  # The end of a path says the most.
        return line.append(place if len(place) <= room else f"…{place[1 - room :]}")

    yield row("JOB", "TOOL", "STATE", "AGE", "IDLE", "PROJECT", base="bold")
    for each in jobs:
        times = map(duration, (each.job.elapsed_seconds, each.job.last_activity_seconds))
        styles = "cyan", terminal.STYLES.get(each.state, "")
        yield row(each.label, each.job.tool, each.state, *times, each.place, styles=styles)


def _tree(node: Node, suffix: str = "") -> Tree:
    tree = Tree(Text.assemble(one_line(node.name) + suffix, (f"  {duration(node.age)}", "dim")))
    tree.children = [_tree(child) for child in node.children]
    return tree


async def _show(options: argparse.Namespace) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # Nothing is cut or wrapped in a pipe.
    live = await terminal.survey()
    jobs, bridges = live.running, {bridge.pid: bridge for bridge in live.bridges.values()}
    if options.all:
        running = {each.job.id for each in jobs}
        kept = await terminal.stored(options.stores)
        jobs[:0] = [each for each in kept if each.job.id not in running]
    if options.json:
        rows = [
            msgspec.to_builtins(each.job)
            | {"project": each.project, "pid": control.pid_of(each.address)}
            for each in jobs
        ]
        trees = [{"pid": p, "provider": b.provider, "tree": b.tree} for p, b in bridges.items()]
        print(json.dumps(msgspec.to_builtins(trees if options.tree else rows), indent=2))
    elif options.tree and bridges:
        for _, bridge in sorted(bridges.items()):
            console.print(_tree(bridge.tree, f" ({bridge.provider})"))
    elif options.tree:
        terminal.note("No bridge is loaded. One loads at its first tool call.")
    elif jobs:
        console.print(*_table(jobs, console.width), sep="\n")
    else:
        terminal.note("No jobs." if options.all else "Nothing runs. --all adds finished jobs.")
    for problem in live.problems:
        terminal.note(f"warning: {problem}")


def main(arguments: list[str]) -> int:
    about = "List the turns and jobs of all your bridges."
    parser = Parser("ps", about)
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("-a", "--all", action="store_true", help="add the last day's finished jobs")
    view.add_argument("--tree", action="store_true", help="show each bridge's supervision tree")
    trio.run(_show, terminal.parse(parser, arguments))
    return 0
