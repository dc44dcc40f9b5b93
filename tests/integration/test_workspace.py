"""Changed files and worktrees through MCP, on the real Codex."""

from pathlib import Path

from tests.support.world import until


def changes(result):
    return {each["path"]: each["status"] for each in result["changedFiles"]}


async def test_four_worktrees_edit_one_file_at_once(world):
    (world.project / "notes.txt").write_text("uncommitted\n")
    head, index = world.git("rev-parse", "HEAD"), (world.project / ".git/index").read_bytes()
    gate = world.root / "gate"
    new = {"cwd": world.project, "sandbox": "workspace-write", "worktree": True}
    async with world.bridge() as client:
        started = []
        for number in range(4):
            edit = f"echo version {number} > README.md; until [ -e {gate} ]; do sleep 0.1; done"
            started.append(await client.call("codex-start", prompt=f"@shell {edit}", **new))
        files = [Path(each["worktree"]["path"], "README.md") for each in started]
        await until(lambda: all("version" in file.read_text() for file in files))
        gate.touch()
        jobs = (await client.call("codex-wait", jobIds=[each["jobId"] for each in started]))["jobs"]

    for number, job in enumerate(jobs):
        assert changes(job) == {"README.md": "modified"}
        assert world.git("show", f"{job['worktree']['branch']}:README.md") == f"version {number}\n"
        (warning,) = job["warnings"]
        assert "uncommitted" in warning
    assert files[0].is_relative_to(world.home / ".local/share/mcp-agents")

    async with world.bridge() as client:
        prompt = "@patch more.txt again"
        reply = await client.call("codex-reply", threadId=jobs[2]["threadId"], prompt=prompt)
    assert reply["worktree"] == jobs[2]["worktree"]
    assert changes(reply) == {"more.txt": "added"}
    assert world.git("rev-list", "--count", f"main..{reply['worktree']['branch']}") == "2\n"
    assert world.git("rev-parse", "HEAD") == head
    assert (world.project / ".git/index").read_bytes() == index
    assert world.git("status", "--porcelain") == "?? notes.txt\n"

    commands = f"{reply['worktree']['merge']} && {reply['worktree']['remove']}"
    assert (await world.run("sh", "-c", commands, cwd=world.home)).returncode == 0
    assert (world.project / "README.md").read_text() == "version 2\n"
    assert not files[2].exists()


async def test_changed_files_of_turns_that_complete_fail_overlap_or_are_cancelled(world):
    for name in ("old name", "doomed", "dirty", "left alone"):
        (world.project / name).write_text(f"{name}\n")
    world.git("add", ".")
    world.git("commit", "--quiet", "--message=More")
    for name in ("dirty", "left alone"):
        (world.project / name).write_text("the user's edit\n")
    write = {"cwd": world.project, "sandbox": "workspace-write"}
    async with world.bridge() as client, world.bridge() as other:
        prompt = "@patch café.txt hello\n@shell mv 'old name' 'new name'; rm doomed; date >> dirty"
        done = await client.call("codex", prompt=prompt, **write)
        expected = {"café.txt": "added", "new name": "renamed", "doomed": "deleted"}
        assert changes(done) == expected | {"dirty": "modified"}
        assert "café.txt" in done.texts[1] and "warnings" not in done.data

        failed = await client.refusal("codex", prompt="@shell touch before\n@http 400", **write)
        assert changes(failed) == {"before": "added"}
        looked = await client.call("codex", prompt="Hi", cwd=world.project, sandbox="read-only")
        assert "changedFiles" not in looked.data
        refused = await client.refusal(
            "codex", prompt="Hi", cwd=world.root / "tmp", sandbox="read-only", worktree=True
        )
        assert refused["code"] == "worktree_needs_commit"

        job = await client.call("codex-start", prompt="@shell touch half; sleep 99", **write)
        await until((world.project / "half").exists)
        beside = await other.call("codex", prompt="@shell touch beside", **write)
        await client.call("codex-cancel", jobId=job["jobId"])
        (canceled,) = (await client.call("codex-wait", jobIds=[job["jobId"]]))["jobs"]
    assert canceled["state"] == "canceled"
    assert changes(canceled) == {"half": "added", "beside": "added"}
    assert changes(beside) == {"beside": "added"}
    assert "shared" in canceled["warnings"][0] and "shared" in beside["warnings"][0]
