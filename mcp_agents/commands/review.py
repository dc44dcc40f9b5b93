"""`mcp-agents review`: several agents review the same change side by side."""

import argparse
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import trio

from mcp_agents import children, flags
from mcp_agents.agents import registry
from mcp_agents.agents.api import BaseBranch, Commit, Prompt, ReviewTarget
from mcp_agents.commands import display, lifetime, review_report
from mcp_agents.commands.output import quieten_the_bridge
from mcp_agents.commands.parser import Parser
from mcp_agents.commands.review_report import Opinion
from mcp_agents.commands.run import follow
from mcp_agents.errors import ToolError
from mcp_agents.flags import UsageError
from mcp_agents.jobs.runtime import Order, open_runtime
from mcp_agents.mcp import providers
from mcp_agents.settings import Settings
from mcp_agents.turns.findings import PRIORITIES, counted
from mcp_agents.turns.project import Root
from mcp_agents.turns.request import TurnRequest
from mcp_agents.turns.review import NOTHING_TO_REVIEW

USUAL_AGENTS = ("codex", "claude")
FAILED, FOUND = 1, 3
MODEL_FLAGS = ("--model", "--allowed-models")


def _can_review(agent: str) -> bool:
    return agent in registry.AGENTS and f"{agent}-review" in providers.load(agent).by_name


def _agents(given: str | None) -> list[str]:
    if given is None:
        path = os.pathsep.join(children.absolute_path())
        found = [a for a in USUAL_AGENTS if shutil.which(registry.load(a).program, path=path)]
        if not found:
            raise UsageError("neither codex nor claude is installed; install one, or use --with")
        return found
    agents = list(dict.fromkeys(name.strip() for name in given.split(",")))
    if not all(map(_can_review, agents)):
        able = ", ".join(filter(_can_review, registry.AGENTS))
        raise UsageError(f"--with must be some of {able}, separated by commas")
    return agents


def _settings(agents: Sequence[str], given: Sequence[str]) -> list[Settings]:
    """Each agent gets the bridge's flags that it takes."""
    own: dict[str, list[str]] = {agent: [] for agent in agents}
    for word in given:
        name = word.partition("=")[0]
        if name in MODEL_FLAGS and len(agents) > 1:
            raise UsageError(f"{name} names one agent's models; choose that agent with --with")
        # A flag that none of them takes goes to all, and is refused in the usual words.
        takers = [agent for agent in agents if agent in flags.FLAGS[name].providers]
        for agent in takers or agents:
            own[agent].append(word)
    return [flags.parse(["--provider", agent, *own[agent]], os.environ) for agent in agents]


def _target(options: argparse.Namespace) -> ReviewTarget | None:
    if options.base is not None:
        return BaseBranch(options.base)
    return None if options.commit is None else Commit(options.commit)


async def _consult(settings: Settings, order: Order, opinion: Opinion) -> None:
    """A refusal must not become an exception, which would cancel the other agents."""
    try:
        async with open_runtime(settings, Root(Path.cwd())) as runtime:
            try:
                job = await runtime.start_turn(order)
            except ToolError as error:
                opinion.refusal = error
                return
            display.note(f"{opinion.agent}: reviewing, as job {display.label(job.record)}")
            try:
                await follow(job, f"{opinion.agent}: ")
            finally:
                opinion.job = job.record
            display.note(f"{opinion.agent}: {job.record.state}")
    except ToolError as error:
        opinion.refusal = error


def _status(opinions: Sequence[Opinion], fail_on: int | None) -> tuple[int, str]:
    """The exit status, with its reason if that has not been printed yet."""
    asked = [each for each in opinions if each.error_code != NOTHING_TO_REVIEW]
    if fail_on is not None:
        found = [each for each, _ in review_report.distinct(asked) if each.priority <= fail_on]
        if found:
            return FOUND, f"{counted(len(found), 'finding')} of priority {fail_on} or worse"
    if any(each.error_code for each in asked):
        return FAILED, ""
    if fail_on is not None and (unsure := [each.agent for each in asked if not each.is_whole]):
        return FAILED, f"the review by {', '.join(unsure)} is incomplete, so it cannot pass"
    return 0, ""


async def _review(everyone: Sequence[Settings], order: Order, options: argparse.Namespace) -> int:
    opinions = [Opinion(settings.provider) for settings in everyone]
    try:
        async with trio.open_nursery() as nursery:
            for settings, opinion in zip(everyone, opinions, strict=True):
                nursery.start_soon(_consult, settings, order, opinion)
    finally:  # After Ctrl-C, a review that has ended is still worth reading.
        if options.json:
            display.print_json(review_report.as_data(opinions))
        else:
            review_report.show(opinions)
    for line in review_report.troubles(opinions):
        review_report.show_note(line)
    status, reason = _status(opinions, options.fail_on)
    if reason:
        review_report.show_note(f"failed: {reason}")
    return status


def _priority(text: str) -> int:
    number = text.upper().removeprefix("P")
    if number not in map(str, PRIORITIES):
        raise argparse.ArgumentTypeError("must be 0 (only the worst), 1, 2 or 3 (any finding)")
    return int(number)


def main(arguments: list[str]) -> int:
    about = (
        "Have agents review this repository's uncommitted changes, or else its branch, and print "
        f"one list. Nothing is changed. The exit status is {FAILED} if an agent failed, and "
        f"{FOUND} for --fail-on. It also takes the bridge's flags."
    )
    parser = Parser("review", about)
    add, add_target = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_target("--base", metavar="REF", help="all that has changed since the branch left REF")
    add_target("--commit", metavar="SHA", help="one commit, or a range such as main..topic")
    add("--with", dest="agents", metavar="A,B", help="default: codex and claude, as installed")
    add("--focus", default="", metavar="TEXT", help="what to look at most")
    add("--fail-on", type=_priority, metavar="PRIORITY", help="fail on this (0 to 3), or worse")
    add("--json", action="store_true", help="print every field, as JSON")
    options, given = parser.parse_with_flags(arguments)
    everyone = _settings(_agents(options.agents), given)
    prompt = Prompt(text=options.focus, review=_target(options))
    order = Order(tool="review", turn=TurnRequest(prompt=prompt, is_review=True), background=False)
    quieten_the_bridge()
    lifetime.run(everyone[0], lambda: _review(everyone, order, options))
