"""Each real client calls the other agent, through whatever its own config files name.

The delegating tool is approved on the command line, in place of the user's "yes". The tools that
only read must run without that.
"""

import json

from tests.support.scripted_anthropic import directive


async def claude_asks_codex(world):
    turn = {"cwd": str(world.project), "sandbox": "read-only", "prompt": "@final from Codex"}
    script = directive(
        {"tool": "mcp__codex__codex", "input": turn},
        {"tool": "mcp__codex__codex-jobs", "input": {}},
        {"echo": True},
    )
    done = await world.run(
        "claude", "-p", "--allowedTools", "mcp__codex__codex", stdin=script.encode()
    )
    assert '"title":"@final from Codex"' in done.stdout, done
    assert '"content":"from Codex"' in str(world.anthropic.requests[-1])


async def codex_asks_claude(world):
    turn = {"cwd": str(world.project), "sandbox": "read-only"}
    turn["prompt"] = directive({"text": "from Claude"})
    prompt = f"@mcp claude-code claude {json.dumps(turn)}\n@final {{output}}"
    approval = 'mcp_servers.claude-code.tools.claude.approval_mode="approve"'
    done = await world.run("codex", "exec", "-c", approval, "-", stdin=prompt.encode())
    assert '"content":"from Claude"' in done.stdout, done
