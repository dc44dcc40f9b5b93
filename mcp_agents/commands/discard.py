"""`mcp-agents discard JOB`: remove a worktree and its branch."""

from mcp_agents.commands.changing import main_for_worktree
from mcp_agents.jobs.changes import start_discard


def main(arguments: list[str]) -> int:
    about = "Remove a worktree and its branch. The diff of all its changes is kept."
    return main_for_worktree("discard", about, start_discard, arguments)
