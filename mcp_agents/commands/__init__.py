"""What `mcp-agents` can be asked to do. Each module is imported only when it is chosen."""

# Each command has the module whose `main(arguments)` runs it, and its line in `--help`.
COMMANDS = {
    "setup": ("setup", "Register the bridge in Claude Code and Codex"),
    "doctor": ("doctor", "Check the installation; spends no tokens"),
    "run": ("run", "Give an agent one prompt, and print its answer"),
    "review": ("review", "Have several agents review your changes"),
    "ps": ("ps", "List the turns of every bridge"),
    "watch": ("watch", "Follow what delegated agents are doing"),
    "wait": ("wait", "Wait for jobs, and print their answers"),
    "result": ("result", "Print a finished job's answer"),
    "cancel": ("cancel", "Stop a job"),
    "diff": ("diff", "Print what one job changed"),
    "undo": ("undo", "Take one job's changes back"),
    "apply": ("apply", "Bring a worktree's changes into your checkout"),
    "discard": ("discard", "Remove a worktree and its branch"),
    "worktrees": ("worktrees", "List the worktrees of delegated turns"),
    "resume": ("resume", "Open a job's thread in the agent's own interface"),
    "http-auth-headers": ("auth_headers", "Print the HTTP daemon's request headers"),
}
