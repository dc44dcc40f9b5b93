"""Changed files, diff, undo and worktrees through MCP and at the terminal, on the real CLIs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.checkouts import contents
from tests.support.scripted_anthropic import directive
from tests.support.world import until

CLAUDE = "--provider", "claude"


def changes(result):
    return {each["path"]: each["status"] for each in result["changedFiles"]}


def shell(agent, command):
    """A prompt whose answer is the command's output."""
    if agent == "codex":
        return f"@shell {command}\n@final {{output}}"
    return directive({"tool": "Bash", "input": {"command": command}}, {"echo": True})


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("agent", ["codex", "claude"])
async def test_what_a_turn_overwrote_is_listed_shown_and_undone(world, agent):
    denial = {"permissions": {"deny": ["Read(./key)"]}}
    mine = {"README.md": "my edit\n", "notes": "mine\n", ".env": "hush\n", "key": "hush\n"}
    write(world.project, mine | {".gitignore": ".env\n"})
    before, objects = contents(world.project), world.git("count-objects")
    prompt = shell(agent, "echo theirs | tee README.md notes .env key; seq 9000 > long")
    async with world.bridge("--provider", agent) as client:
        done = await client.call(agent, prompt=prompt, cwd=world.project, sandbox="workspace-write")
        edit = {"status": "modified", "added": 1, "removed": 1}
        assert done["changedFiles"] == [
            {"path": ".env", **edit, "ignored": True},
            {"path": "README.md", **edit},
            {"path": "key", **edit},
            {"path": "long", "status": "added", "added": 9000, "removed": 0},
            {"path": "notes", **edit},
        ]
        job, after = done["jobId"][:8], contents(world.project)

        write(world.home, {".claude/settings.json": json.dumps(denial)})
        page = await client.call(f"{agent}-diff", jobId=job)
        patch = page["text"]
        assert not page["done"] and page["warnings"][0].endswith(".env, key")
        while not page["done"]:
            page = await client.call(f"{agent}-diff", jobId=job, offset=page["nextOffset"])
            patch += page["text"]
        assert "-my edit\n+theirs" in patch and "+9000\n" in patch and "hush" not in patch
        of_an_agent = await world.run("mcp-agents", "diff", job, env={"CLAUDECODE": "1"})
        assert of_an_agent.stdout == patch

        write(world.project, {"notes": "edited since\n"})
        clash = await client.refusal(f"{agent}-undo", jobId=job)
        assert (clash["code"], clash["conflicts"]) == ("undo_conflict", ["notes"])
        write(world.project, {"notes": "theirs\n"})
        undone = await client.call(f"{agent}-undo", jobId=job)
        assert contents(world.project) == before and changes(undone)["long"] == "deleted"
        assert (await client.refusal(f"{agent}-apply", jobId=job))["code"] == "worktree_not_found"

    assert (await world.run("mcp-agents", "undo", undone["jobId"])).returncode == 0
    assert contents(world.project) == after
    restored = await world.run("sh", "-c", f"mcp-agents diff {job} | git apply --reverse")
    assert contents(world.project) == before, restored.stderr
    assert world.git("count-objects") == objects
    async with world.bridge("--provider", agent, "--max-sandbox", "read-only") as client:
        assert (await client.refusal(f"{agent}-undo", jobId=job))["code"] == "sandbox_not_allowed"


async def test_claude_code_is_undone_outside_git(world):
    write(folder := world.root / "plain", {"notes": "mine\n"})
    write(world.home, {".claude/settings.json": '{"permissions": {"allow": ["Bash"]}}'})
    async with world.bridge(*CLAUDE, cwd=folder) as client:
        done = await client.call("claude_code", prompt=shell("claude", "echo theirs > notes"))
        assert changes(done) == {"notes": "modified"}
        await client.call("claude-undo", jobId=done["jobId"])
    assert (folder / "notes").read_text() == "mine\n"


def install_editable(world):
    """A package in an active venv. Returns the variables that activate it."""
    venv = world.project / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    write(packages, {"shop.pth": str(world.project / "src")})
    write(world.project, {"src/shop.py": "print('main')\n", ".gitignore": ".venv/\n*.pyc\nmade\n"})
    return {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{world.env['PATH']}"}


@pytest.mark.parametrize("agent", ["codex", "claude"])
async def test_three_attempts_test_their_own_code_and_one_is_applied(world, agent):
    active = install_editable(world)
    own_work = world.git("status", "--porcelain")
    escape = world.home / "escape"
    setup = f"echo ready > made; echo setup >> README.md; touch {escape} || true"
    new = {"cwd": world.project, "sandbox": "workspace-write", "worktree": True}
    start = "codex-start" if agent == "codex" else "claude-thread-start"
    async with world.bridge("--provider", agent, "--worktree-setup", setup, env=active) as client:
        ids = []
        for number in range(3):
            command = (
                f"echo 'print({number} + 40)' > src/shop.py; cat made; python -c 'import shop'"
            )
            ids.append((await client.call(start, prompt=shell(agent, command), **new))["jobId"])
        jobs = (await client.call(f"{agent}-wait", jobIds=ids))["jobs"]
        for number, job in enumerate(jobs):
            assert f"ready\n{number + 40}" in job["text"]
            assert changes(job) == {"src/shop.py": "modified"}
        assert not escape.exists() and world.git("status", "--porcelain") == own_work

        prompt = shell(agent, "echo more > more.txt")
        reply = await client.call(f"{agent}-reply", threadId=jobs[1]["threadId"], prompt=prompt)
        assert reply["worktree"] == jobs[1]["worktree"]
        applied = await client.call(f"{agent}-apply", jobId=ids[1])
        assert changes(applied) == {"more.txt": "added", "src/shop.py": "modified"}
        await client.call(f"{agent}-discard", jobId=ids[0])

    listed = json.loads((await world.run("mcp-agents", "worktrees", "--json")).stdout)
    assert sorted(each["state"] for each in listed) == ["applied", "open"]
    commands = f"mcp-agents discard {ids[1][:8]} && {jobs[2]['worktree']['discard']}"
    discarded = await world.run("sh", "-c", commands, cwd=world.home)
    assert discarded.returncode == 0, discarded.stderr
    assert (world.project / "src/shop.py").read_text() == "print(1 + 40)\n"
    assert set(world.git("status", "--porcelain").splitlines()) == {
        *own_work.splitlines(),
        "?? more.txt",
    }
    assert world.git("branch") == "* main\n" and world.git("worktree", "list").count("\n") == 1
    assert "+print(2 + 40)" in (await world.run("mcp-agents", "diff", ids[2], "src")).stdout


async def test_calls_that_come_to_nothing_leave_no_worktree(world):
    new = {"cwd": world.project, "sandbox": "workspace-write", "worktree": True}
    async with world.bridge("--worktree-setup", "touch half; echo no such tool; exit 3") as client:
        failed = await client.refusal("codex", prompt="Hi", **new)
    assert failed["code"] == "worktree_setup_failed" and "no such tool" in failed["message"]
    async with world.bridge() as client:
        await client.refusal("codex", prompt="@http 400", **new)
        job = await client.call("codex-start", prompt="@hang", **new)
        await client.call("codex-cancel", jobId=job["jobId"])
        await client.call("codex-wait", jobIds=[job["jobId"]])
        assert not Path(job["worktree"]["path"]).exists()
        refused = await client.refusal("codex", prompt="Hi", **new | {"cwd": world.root / "tmp"})
        assert refused["code"] == "worktree_needs_commit"
    assert world.git("branch") == "* main\n" and world.git("worktree", "list").count("\n") == 1


async def test_turns_that_fail_overlap_are_cancelled_or_lose_their_bridge(world):
    writable = {"cwd": world.project, "sandbox": "workspace-write"}
    async with world.bridge() as client, world.bridge() as other:
        failed = await client.refusal("codex", prompt="@shell touch before\n@http 400", **writable)
        assert changes(failed) == {"before": "added"}
        looked = await client.call("codex", prompt="Hi", cwd=world.project, sandbox="read-only")
        assert "changedFiles" not in looked.data
        unrecorded = await client.refusal("codex-diff", jobId=looked["jobId"])
        assert unrecorded["code"] == "snapshot_not_found"

        job = await client.call("codex-start", prompt="@shell touch half; sleep 99", **writable)
        await until((world.project / "half").exists)
        beside = await other.call("codex", prompt="@shell touch beside", **writable)
        busy = await other.refusal("codex-undo", jobId=beside["jobId"])
        assert busy["code"] == "workspace_busy"
        await client.call("codex-cancel", jobId=job["jobId"])
        (canceled,) = (await client.call("codex-wait", jobIds=[job["jobId"]]))["jobs"]
        assert canceled["state"] == "canceled"
        assert changes(canceled) == {"half": "added", "beside": "added"}
        assert "shared" in canceled["warnings"][0] and "shared" in beside["warnings"][0]

        prompt = "@shell rm README.md; sleep 99"
        job = await client.call("codex-start", prompt=prompt, **writable)
        await until(lambda: not (world.project / "README.md").exists())
        (unfinished,) = world.state.glob("snapshots/open/*")
        client.process.kill()
        await until(lambda: not unfinished.exists())
        write(world.project, {"later": "mine\n"})
        undone = await other.call("codex-undo", jobId=job["jobId"])
    assert changes(undone) == {"README.md": "added"} and (world.project / "later").exists()
