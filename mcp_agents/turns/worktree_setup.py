"""Runs the user's `--worktree-setup` command in a new worktree, under the turn's sandbox."""

import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import trio

from mcp_agents import children, workspace
from mcp_agents.agents.os_sandbox import open_sandbox
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.turns import guard
from mcp_agents.turns.project import Project
from mcp_agents.turns.threads import Policy
from supervisors import open_companions, open_process_tree

FAILED = "worktree_setup_failed"


async def run_setup(project: Project, policy: Policy, command: str) -> None:
    """It may write in the whole worktree, even for a read-only turn."""
    assert policy.worktree
    # These terms do not yet freeze the worktree's own environment, which the command may fill.
    root, settings = project.root.path, project.settings
    terms = await trio.to_thread.run_sync(guard.terms_for, policy, root, settings)
    variables, _ = await workspace.worktree_environment(policy.worktree)
    try:
        await _run(project, policy, terms, command, children.environment(**variables))
    except OSError as error:
        raise ToolError(FAILED, f"--worktree-setup cannot start ({error}); fix that") from None
    finally:
        with trio.CancelScope(shield=True):
            await workspace.accept_setup(policy.worktree)


async def _run(
    project: Project, policy: Policy, terms: Terms, command: str, env: dict[str, str]
) -> None:
    argv, limits = ["/bin/sh", "-c", f"exec >&2 </dev/null\n{command}"], ""
    async with AsyncExitStack() as stack:
        if terms.is_confined:
            allowed = await (await project.agent()).inspect(terms, policy.choice)
            temp = tempfile.TemporaryDirectory(prefix="mcp-agents-", ignore_cleanup_errors=True)
            env = {name: value for name, value in env.items() if name not in terms.hidden_variables}
            env["TMPDIR"] = stack.enter_context(temp)
            writable = [
                terms.top,
                Path(temp.name),
                *filter(Path.is_dir, map(Path, allowed.writable)),
            ]
            network = allowed.network is True  # Only an agent's own proxy can allow single hosts.
            limits = " in the turn's sandbox"
            if not network:
                limits += ", with no network"
            sandbox = open_sandbox(
                argv, terms, writable=writable, network=network, unavailable=FAILED
            )
            argv = await stack.enter_async_context(sandbox)
        output = children.Stderr()
        opened = open_process_tree(argv, cwd=terms.top, env=env, locks=[project.presence.lock])
        async with opened as tree, open_companions() as nursery:
            nursery.start_soon(output.drain, tree.stderr)
            status = await tree.wait()
            await output.ended.wait()
    if status:
        message = f"--worktree-setup exited with status {status}{limits}; have the user fix it"
        raise ToolError(FAILED, f"{message}. It said: {output.tail() or 'nothing'}")
