"""SIGKILL in mid-command: a typed error, nothing left running, nothing done twice."""

import pytest

from tests.support.claude import bridge, configure
from tests.support.scripted_anthropic import DONE, bash, directive
from tests.support.world import kill_all, until

MODES = ("workspace-write", "danger-full-access")


def stubborn(name):
    """A command that logs its start, and leaves a daemon that ignores SIGTERM."""
    daemon = "(trap '' TERM; setsid sleep 601 >/dev/null 2>&1 &)"
    return directive(bash(f"{daemon}; echo ran >> {name}; sleep 600"), DONE)


def transcript(world, job):
    files = world.home.glob(f".claude/projects/*/{job['threadId']}.jsonl")
    return "".join(file.read_text(errors="replace") for file in files)


async def start_all(world, client):
    """One unsandboxed question, and a job in each writable mode, all in mid-command."""
    configure(world, permissions={"allow": ["Bash"]})
    request = await client.begin_call("claude_code", prompt=stubborn("question"))
    await until((world.project / "question").exists)
    jobs = []
    for mode in MODES:
        arguments = {"prompt": stubborn(mode), "cwd": world.project, "sandbox": mode}
        jobs.append(await client.call("claude-thread-start", **arguments))
        await until((world.project / mode).exists)
    await until(lambda: len(world.processes("sleep 601")) >= 3)
    assert "mcp-agents" in (world.project / ".git/info/exclude").read_text()
    assert list(world.root.glob("tmp/mcp-agents-*"))
    # Claude writes its transcript a moment late, and a thread without one cannot be continued.
    await until(lambda: all("tool_use" in transcript(world, job) for job in jobs))
    return request, jobs


async def check_aftermath(world, client, jobs):
    entries = (await client.call("claude-wait", jobIds=[job["jobId"] for job in jobs]))["jobs"]
    await until(lambda: not world.processes("sleep 60") + world.processes("socat"), patience=5)
    # While it exits, Claude may still report its command's end. That repeats nothing.
    assert sum(not each.tool_results for each in world.anthropic.requests) == 3
    for entry in entries:
        assert (entry["state"], entry["code"]) == ("failed", "claude_outcome_unknown")
        await client.call("claude-reply", threadId=entry["threadId"], prompt=directive(DONE))
        assert "echo ran" in world.anthropic.requests[-1].everything
    left = {path.name: path.read_text() for path in world.project.iterdir() if path.is_file()}
    assert left == {"README.md": "A project.\n"} | dict.fromkeys(("question", *MODES), "ran\n")
    assert not list(world.project.glob(".git/*.lock"))
    assert "mcp-agents" not in (world.project / ".git/info/exclude").read_text()
    assert not list(world.root.glob("tmp/mcp-agents-*"))


async def test_claude_is_killed(world):
    async with bridge(world, "--max-sandbox", "danger-full-access") as client:
        request, jobs = await start_all(world, client)
        kill_all(world.processes("--input-format"))
        assert (await client.finish_call(request))["code"] == "claude_outcome_unknown"
        await check_aftermath(world, client, jobs)


async def test_the_bridge_is_killed(world):
    async with bridge(world, "--max-sandbox", "danger-full-access") as client:
        request, jobs = await start_all(world, client)
        client.process.kill()
        with pytest.raises(EOFError):
            await client.finish_call(request)
    assert not world.survivors()
    async with bridge(world, "--max-sandbox", "danger-full-access") as client:
        await check_aftermath(world, client, jobs)
    assert not list(world.state.glob("claude/projects/*/v1/launches/*"))
