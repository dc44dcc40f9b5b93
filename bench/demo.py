"""Real Claude Code and real Codex call each other, and review a change. No account is needed."""

import json
import re
import shlex
import sys
import textwrap

import trio

from tests.support.reviews import claude_finds, codex_finds, found
from tests.support.scripted_anthropic import ECHO, call
from tests.support.world import CLAUDE, CODEX, open_world

TIMEOUT_SECONDS = 90
FILE, CONTENT = "greeting.txt", "Hello from Codex"
TASK = f"Create {FILE} with a greeting."
QUESTION = f"What do you think of {FILE}?"
OPINION = "Short and friendly. Ship it."
CART = "cart.py"
FAULTY = "def average(prices):\n    return sum(prices) // len(prices)\n"
FIXED = "def average(prices):\n    return sum(prices) / len(prices) if prices else 0\n"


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


async def run_program(world, *argv):
    """Returns what the program printed on stdout."""
    with trio.move_on_after(TIMEOUT_SECONDS):
        done = await world.run(*argv)
        if done.returncode:
            raise Failed(f"{argv[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout.strip()
    raise Failed(f"{argv[0]} did not finish within {TIMEOUT_SECONDS} s")


async def run_claude(world, prompt):
    flags = ["--mcp-config", ".mcp.json", "--allowedTools", "mcp__codex__codex"]
    return await run_program(world, "claude", "-p", prompt, *flags)


async def run_codex(world, prompt):
    return await run_program(world, "codex", "exec", prompt)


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


async def type_in(world, *arguments):
    """Run one of the bridge's commands. Prints and returns what a terminal would show."""
    command = shlex.join(["mcp-agents", *arguments])
    print(f"\n   $ {command}", flush=True)
    shown = await run_program(world, "sh", "-c", f"COLUMNS=77 {command} 2>&1")
    print(textwrap.indent(shown, "   "))
    return shown


def expect(holds, otherwise):
    if not holds:
        raise Failed(otherwise)


async def review_fix_and_undo(world):
    world.git("add", "--all")
    world.git("commit", "--quiet", "--allow-empty", "--message=Greet")
    (cart := world.project / CART).write_text(FAULTY)
    empty = found("An empty cart divides by zero", 1, CART, body="average([]) raises an error.")
    rounded = found("The mean is rounded down", 2, CART, body="average([1, 2]) gives 1.")
    codex_finds(world, empty)
    claude_finds(world, rounded)
    listed = await type_in(world, "review")
    expect(empty["title"] in listed and rounded["title"] in listed, "a finding is missing")

    world.openai.script += [f"@shell printf {FIXED!r} > {CART}", "@final I fixed both."]
    task = f"Fix average() in {CART}."
    notes = await type_in(world, "run", "codex", "--sandbox", "workspace-write", task)
    expect(cart.read_text() == FIXED, f"Codex did not fix {CART}")
    (job,) = re.findall(r"(?m)^job: (\w+)", notes)
    patch = await type_in(world, "diff", job)
    expect("+    return sum(prices) / len" in patch, "the diff lacks the fix")
    await type_in(world, "undo", job)
    expect(cart.read_text() == FAULTY, f"the undo did not bring {CART} back")
    print(f"\n   {CART} is as it was before the fix, though git never held it.")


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
    print(f"   Codex is told:   {json.loads(printed.splitlines()[-1])['content']}")
    print(f"\n3. Both review a new file, {CART}. Codex fixes it, and the fix is taken back.")
    await review_fix_and_undo(world)


if __name__ == "__main__":
    try:
        with open_world() as world:
            trio.run(show, world)
    except Failed as failure:
        sys.exit(f"\nThe demo failed: {failure}")
    print("\nEvery step worked, and no process was left running.")
