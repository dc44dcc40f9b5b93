"""`mcp-agents apply JOB`: bring a worktree's changes into its checkout."""

from mcp_agents.commands.changing import main_for_worktree
from mcp_agents.jobs.changes import start_apply


def main(arguments: list[str]) -> int:
    about = (
        "Bring what the agent changed in a worktree into your checkout, as uncommitted edits. On a "
        "clash nothing changes. It can be undone."
    )
    return main_for_worktree("apply", about, start_apply, arguments)
