"""Real Claude Code and real Codex call each other through the bridge. No account is needed."""

import json
import sys

import trio

from tests.support.scripted_anthropic import ECHO, call
from tests.support.world import CLAUDE, CODEX, open_world

PATIENCE = 90
FILE, CONTENT = "greeting.txt", "Hello from Codex"
TASK = f"Create {FILE} with a greeting."
QUESTION = f"What do you think of {FILE}?"
OPINION = "Short and friendly. Ship it."


class Failed(Exception):
    pass


def register_with_claude(world):
    server = {"command": "mcp-agents", "args": ["--provider", "codex"]}
    (world.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"codex": server}}))


def register_with_codex(world):
    """Codex filters a server's environment, and `codex exec` has nobody to ask for approval."""
    forwarded = [*world.anthropic.env, "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"]
    world.configure_codex(
        tables='[mcp_servers.claude]\ncommand = "mcp-agents"\nargs = ["--provider", "claude"]\n'
        f"env_vars = {json.dumps(forwarded)}\nrequired = true\n"
        'tools.claude_code.approval_mode = "approve"\n'
    )


async def run_client(world, *argv):
    """What the CLI printed."""
    with trio.move_on_after(PATIENCE):
        done = await world.run(*argv)
        if done.returncode:
            raise Failed(f"{argv[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout.strip()
    raise Failed(f"{argv[0]} did not finish within {PATIENCE} s")


async def run_claude(world, prompt):
    flags = ["--mcp-config", ".mcp.json", "--allowedTools", "mcp__codex__codex"]
    return await run_client(world, "claude", "-p", prompt, *flags)


async def run_codex(world, prompt):
    return await run_client(world, "codex", "exec", prompt)


async def claude_asks_codex(world):
    """Returns the bridge's result, as Claude Code handed it to its model."""
    register_with_claude(world)
    delegate = call("mcp__codex__codex", prompt=TASK, cwd=world.project, sandbox="workspace-write")
    world.anthropic.play(delegate, ECHO)
    world.openai.script += [f"@shell echo {CONTENT} > {FILE}", f"@final I wrote {FILE}."]
    printed = await run_claude(world, "Have Codex write a greeting.")
    file = world.project / FILE
    if not file.exists() or file.read_text() != f"{CONTENT}\n":
        told = [output for request in world.openai.requests for output in request.outputs]
        raise Failed(f"Codex did not write {FILE}. Its shell said {told}, and Claude: {printed}")
    if f"I wrote {FILE}." not in printed:
        raise Failed(f"Codex's answer did not reach Claude, which printed: {printed}")
    return json.loads(printed)


async def codex_asks_claude(world):
    """Returns what Codex printed."""
    register_with_codex(world)
    world.anthropic.play({"text": OPINION})
    ask = f"@mcp claude claude_code {json.dumps({'prompt': QUESTION})}"
    world.openai.script += [ask, "@final {output}"]
    printed = await run_codex(world, "Get Claude's opinion of the greeting.")
    if not any(QUESTION in request.everything for request in world.anthropic.requests):
        raise Failed(f"the question did not reach Claude. Codex printed: {printed}")
    if OPINION not in printed:
        raise Failed(f"Claude's opinion did not reach Codex, which printed: {printed}")
    return printed


async def show(world):
    print(f"The programs are real: {CLAUDE}, {CODEX} and this bridge.")
    print("The models are scripted, on loopback: no account is used, and their words are canned.")
    print(f"\n1. `claude -p` asks Codex, through the bridge: {TASK}", flush=True)
    result = await claude_asks_codex(world)
    print(f"   Claude is told:  {result['content']}")
    print(f"   sandbox:         {result['sandbox']}")
    print(f"   changedFiles:    {json.dumps(result['changedFiles'])}")
    print(f"   {FILE}:    {(world.project / FILE).read_text().strip()}")
    print(f"\n2. `codex exec` asks Claude, through the bridge: {QUESTION}", flush=True)
    printed = await codex_asks_claude(world)
    print(f"   Codex is told:   {printed.splitlines()[-1]}")


if __name__ == "__main__":
    try:
        with open_world() as world:
            trio.run(show, world)
    except Failed as failure:
        sys.exit(f"\nThe demo failed: {failure}")
    print("\nBoth directions worked, and no process was left running.")
