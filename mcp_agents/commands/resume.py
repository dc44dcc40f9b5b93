"""`mcp-agents resume JOB`: open a job's thread in the agent's own interface, under its lease."""

import argparse
import signal
import sys

import trio

from mcp_agents.commands import display, terminal
from mcp_agents.commands.output import quieten_the_bridge
from mcp_agents.commands.parser import Parser
from mcp_agents.errors import ToolError
from mcp_agents.jobs.runtime import open_runtime
from mcp_agents.turns.project import Project, Root
from mcp_agents.turns.request import policy_to_continue, terms_for


async def _open(project: Project, thread_id: str, stderr: int) -> int:
    project.check_depth()
    thread = await project.find_thread(thread_id)
    policy = policy_to_continue(project, thread, by_person=terminal.is_a_person())
    terms, agent = await terms_for(project, policy), await project.agent(thread.home)
    async with (
        thread.home.lease(thread_id),
        agent.open_terminal(terms, policy.choice, thread_id) as command,
    ):
        # The interface needs the terminal, so it runs under no keeper. Ctrl-C is its own to handle.
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGQUIT):
            done = await trio.run_process(
                command.argv,
                env=command.env,
                cwd=policy.cwd,
                stdin=None,
                stderr=stderr,
                check=False,
                pass_fds=[project.presence.lock],  # The thread stays busy if only we are killed.
            )
    was_signalled = done.returncode < 0
    return 128 - done.returncode if was_signalled else done.returncode


async def _resume(options: argparse.Namespace, given: list[str]) -> int:
    job, store = await terminal.Jobs(options.codex_state_root).locate(options.job)
    settings = terminal.settings_for(store, options.codex_state_root, given)
    quieten_the_bridge()
    async with open_runtime(settings, Root(terminal.repository_of(store))) as runtime:
        if not job.thread_id:
            display.fail(f"{display.label(job)} has no thread; see mcp-agents ps --all")
        if not runtime.driver.capabilities.terminal:
            way_on = f"mcp-agents run {store.provider} --thread {job.thread_id}"
            display.fail(f"this thread cannot be opened in a terminal; use {way_on}")
        return await _open(runtime.project, job.thread_id, sys.stderr.fileno())


def main(arguments: list[str]) -> int:
    about = (
        "Open a job's thread in the agent's own interface. No bridge can continue the thread "
        "until you leave. It also takes the bridge's flags."
    )
    parser = Parser("resume", about)
    parser.add_argument("job", metavar="JOB", help=terminal.JOB_HELP)
    terminal.add_state_root(parser)
    try:
        return trio.run(_resume, *parser.parse_with_flags(arguments))
    except ToolError as error:
        display.fail(error.message)
    except OSError as error:
        display.fail(f"the agent cannot start ({error}); see mcp-agents doctor")
