"""What a turn did to its workspace, how to take that back, and worktrees that keep turns apart."""

from mcp_agents.workspace.actions import (
    accept_setup,
    apply,
    discard,
    discard_if_unused,
    open_patch,
    undo,
)
from mcp_agents.workspace.creation import create_worktree
from mcp_agents.workspace.recording import Report, record_changes
from mcp_agents.workspace.store import sweep_if_due
from mcp_agents.workspace.toolchains import worktree_environment
from mcp_agents.workspace.versions import ChangedFile
from mcp_agents.workspace.worktrees import Worktree, all_worktrees

__all__ = [
    "ChangedFile",
    "Report",
    "Worktree",
    "accept_setup",
    "all_worktrees",
    "apply",
    "create_worktree",
    "discard",
    "discard_if_unused",
    "open_patch",
    "record_changes",
    "sweep_if_due",
    "undo",
    "worktree_environment",
]
