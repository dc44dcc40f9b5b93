"""Threads and jobs on real Claude Code, within one bridge and across several."""

import base64
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.claude import bridge, bridge_with_mounts, read
from tests.support.scripted_anthropic import DONE, ECHO, bash, call, directive
from tests.support.world import until

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


def task(world, *steps, sandbox="workspace-write"):
    return {"prompt": directive(*steps), "cwd": world.project, "sandbox": sandbox}


def pause(name):
    """A command that makes the file `name`, and ends when the test removes it."""
    return bash(f"touch {name}; while [ -e {name} ]; do sleep .05; done")


async def collect(client, *jobs):
    return (await client.call("claude-wait", jobIds=[job["jobId"] for job in jobs]))["jobs"]


def listing(world):
    return sorted(path.name for path in world.project.iterdir())


async def test_a_writable_thread_goes_on_in_the_next_bridge(world):
    readme, outside = world.project / "README.md", world.root / "outside"
    edit = call("Edit", file_path=readme, old_string="A project", new_string="Edited")
    steps = call("Read", file_path=readme), edit, bash(f"echo hi > 'né w'; touch {outside}"), DONE
    async with bridge(world) as client:
        first = await client.call(
            "claude", **task(world, *steps), model="claude-opus-5", effort="low"
        )
    assert first.text == "done"
    assert (first["sandbox"], first["model"]) == ("workspace-write", "claude-opus-5")
    assert [change["path"] for change in first["changedFiles"]] == ["README.md", "né w"]
    tokens = {"inputTokens": 400, "cachedInputTokens": 0, "outputTokens": 40, "totalTokens": 440}
    assert first["usage"] == tokens | {"costUsd": first["usage"]["costUsd"]}
    assert readme.read_text() == "Edited.\n"
    assert (world.project / "né w").stat().st_mode & 0o777 == 0o644

    thread = first["threadId"]
    async with bridge(world) as client:
        prompt = directive(bash(f"touch again {outside}"), DONE)
        reply = await client.call("claude-reply", threadId=thread.upper(), prompt=prompt)
        request = world.anthropic.requests[-1]
        assert "old_string" in str(request.body["messages"])
        assert (request.model, request.effort) == ("claude-opus-5", "low")
        assert [change["path"] for change in reply["changedFiles"]] == ["again"]
        assert reply["usage"]["costUsd"] == pytest.approx(first["usage"]["costUsd"] / 2)

        foreign = str(uuid.uuid4())
        assert (await world.run("claude", "-p", "hi", "--session-id", foreign)).returncode == 0
        for tool, arguments in [
            ("claude-reply", {"threadId": foreign, "prompt": "x"}),
            ("claude", task(world, DONE) | {"forkFrom": foreign}),
        ]:
            assert (await client.refusal(tool, **arguments))["code"] == "claude_thread_not_found"
        next(world.home.glob(f".claude/projects/*/{thread}.jsonl")).unlink()
        error = await client.refusal("claude-reply-start", threadId=thread, prompt="x")
        assert error["code"] == "claude_thread_not_found"
    assert not outside.exists()

    async with bridge(world, "--max-sandbox", "read-only") as client:
        for tool, arguments in [
            ("claude-reply", {"threadId": thread, "prompt": "x"}),
            ("claude", task(world, DONE)),
            ("claude_code", {"prompt": "x"}),
        ]:
            assert (await client.refusal(tool, **arguments))["code"] == "sandbox_not_allowed"


async def test_a_read_only_thread_stays_so_and_a_fork_takes_its_history(world):
    outside = world.root / "outside"
    async with bridge(world, "--max-sandbox", "danger-full-access") as client:
        thread = (await read(client, world.project, {"text": "clue"}))["threadId"]
        fork = await client.call(
            "claude", **task(world, bash("touch forked"), DONE), forkFrom=thread
        )
        request = world.anthropic.requests[-1]
        assert "clue" in request.everything and "write only in $TMPDIR" not in request.everything
        assert fork["threadId"] != thread
        await client.call(
            "claude-reply", threadId=fork["threadId"], prompt=directive(bash("touch more"), DONE)
        )
        reply = await client.call(
            "claude-reply", threadId=thread, prompt=directive(bash("touch no"), ECHO)
        )
        assert "Read-only file system" in reply.text
        assert "forked" not in world.anthropic.requests[-1].everything
        steps = call("Write", file_path=outside, content="a"), bash(f"echo b >> {outside}"), DONE
        await client.call("claude", **task(world, *steps, sandbox="danger-full-access"))
    assert listing(world) == [".git", "README.md", "forked", "more"]
    assert outside.read_text() == "ab\n"


async def test_an_image_is_seen_and_what_was_said_can_be_read_again(world):
    (image := world.project / "dot.png").write_bytes(base64.b64decode(PNG))
    async with bridge(world) as client:
        steps = bash("ls") | {"text": "Looking."}, {"text": "A dot."}
        first = await read(client, world.project, *steps, images=[image])
        assert '"media_type": "image/png"' in world.anthropic.requests[0].everything
        assert "Looking." in (await client.call("claude-commentary", jobId=first["jobId"])).text
        thread = {"threadId": first["threadId"]}
        await client.refusal("claude-reply", prompt=directive({"status": 403}), **thread)
        second = await read(client, world.project, DONE)
        assert (await world.run("claude", "-p", "not ours")).returncode == 0

        page = await client.call("claude-thread-list", limit=1)
        rest = await client.call("claude-thread-list", cursor=page["nextCursor"])
        listed = [(each["id"], each["cwd"]) for each in page["threads"] + rest["threads"]]
        assert listed == [(each["threadId"], str(world.project)) for each in (second, first)]
        result = await client.call("claude-thread-read", includeTurns=True, **thread)
    turns = result["thread"]["turns"]
    assert [turn["status"] for turn in turns] == ["completed", "failed"]
    said = [item.get("text") or item["content"][0]["text"] for item in turns[0]["items"]]
    assert said == [directive(*steps), "Looking.", "A dot."]


@pytest.mark.linux
async def test_an_answer_that_a_full_disk_kept_out_of_the_thread_is_told(world):
    (transcripts := world.home / ".claude/projects").mkdir(parents=True)
    async with bridge_with_mounts(
        world, f"mount -t tmpfs -o size=2m tmpfs {transcripts}"
    ) as client:
        thread = {"threadId": (await read(client, world.project, DONE))["threadId"]}
        filler = Path(f"/proc/{client.process.pid}/root{transcripts}/filler")
        with suppress(OSError):
            filler.write_bytes(bytes(2 << 20))
        result = await client.call("claude-reply", prompt=directive({"text": "x" * 9000}), **thread)
        assert "did not save this answer" in result["warnings"][-1]
        filler.unlink()
        result = await client.call("claude-reply", prompt=directive({"text": "again"}), **thread)
        assert result.text == "again" and "warnings" not in result.data


async def test_output_is_checked_against_its_schema_and_bad_arguments_are_refused(world):
    async with bridge(world) as client:
        asking = task(world, call("StructuredOutput", n=3), DONE, sandbox="read-only")
        result = await client.call("claude", **asking, outputSchema=SCHEMA)
        assert (result["output"], result.text) == ({"n": 3}, '{"n":3}')
        reply = {"threadId": result["threadId"], "outputSchema": SCHEMA}
        error = await client.refusal("claude-reply", prompt=directive({"text": "prose"}), **reply)
        assert (error["code"], error["partial"]) == ("output_schema_mismatch", "prose")
        for change, code in [
            ({"outputSchema": {"type": "array"}}, "invalid_arguments"),
            ({"outputSchema": SCHEMA | {"title": "x" * 3_000_000}}, "invalid_arguments"),
            ({"model": "a\0b"}, "invalid_arguments"),
            ({"effort": "huge"}, "invalid_arguments"),
            ({"cwd": world.root / "absent"}, "cwd_not_found"),
            ({"model": "--help", "prompt": directive({"status": 404})}, "claude_turn_failed"),
        ]:
            assert (await client.refusal("claude", **asking | change))["code"] == code
        assert world.anthropic.requests[-1].model == "--help"


async def test_a_turn_is_steered_and_has_its_thread_to_itself(world):
    async with bridge(world) as client:
        job = await client.call("claude-thread-start", **task(world, pause("paused"), DONE))
        thread = {"threadId": job["threadId"]}
        await until((world.project / "paused").exists)
        error = await client.refusal("claude-reply", prompt="x", **thread)
        assert error["code"] == "claude_thread_busy"
        await client.call("claude-steer", prompt="/clear the table", **thread)
        (world.project / "paused").unlink()
        await collect(client, job)
        assert "/clear the table" in world.anthropic.requests[-1].everything
        error = await client.refusal("claude-steer", prompt="x", **thread)
        assert error["code"] == "claude_turn_not_active"

        world.anthropic.play()
        late = directive({"text": "first", "gate": True})
        job = await client.call("claude-reply-start", prompt=late, **thread)
        await until(lambda: world.anthropic.requests)
        await client.call("claude-steer", prompt=directive({"text": "second"}), **thread)
        world.anthropic.gate.set()
        assert (await collect(client, job))[0]["text"] == "first\n\nsecond"


async def test_a_cancelled_turn_leaves_only_its_own_changes(world):
    command = bash("touch early; sleep 600; touch late") | {"text": "Starting."}
    async with bridge(world) as client:
        job = await client.call("claude-thread-start", **task(world, command, DONE))
        await until((world.project / "early").exists)
        assert ".bashrc" in listing(world)
        await client.call("claude-cancel", jobId=job["jobId"])
        (entry,) = await collect(client, job)
        assert (entry["state"], entry["partial"]) == ("canceled", "Starting.")
        assert [change["path"] for change in entry["changedFiles"]] == ["early"]
        assert listing(world) == [".git", "README.md", "early"]
        assert not world.processes("sleep 600") and not list(world.project.glob(".git/*.lock"))
        reply = await client.call("claude-reply", threadId=job["threadId"], prompt=directive(DONE))
        assert reply.text == "done"


async def test_parallel_jobs_edit_one_file_on_their_own_branches(world):
    async with bridge(world) as client:
        jobs = [
            await client.call(
                "claude-thread-start",
                **task(world, bash(f"echo {n} > README.md"), DONE),
                worktree=True,
            )
            for n in range(2)
        ]
        entries = await collect(client, *jobs)
        prompt = directive(bash("echo more >> README.md; git log --format=%s | wc -l"), ECHO)
        reply = await client.call("claude-reply", threadId=entries[0]["threadId"], prompt=prompt)
        assert reply.text == "2"
    versions = [world.git("show", f"{entry['worktree']['branch']}:README.md") for entry in entries]
    assert versions == ["0\nmore\n", "1\n"]
    assert world.git("ls-tree", "--name-only", entries[0]["worktree"]["branch"]) == "README.md\n"
    assert world.git("status", "--porcelain") == ""


async def test_detached_jobs_are_steered_and_cancelled_from_a_second_bridge(world):
    async with bridge(world) as client:
        start = "claude-thread-start"
        steered = await client.call(start, **task(world, pause("paused"), DONE), detach=True)
        hang = directive({"hang": True})
        doomed = await client.call("claude-start", prompt=hang, cwd=world.project, detach=True)
        attached = await client.call("claude-start", prompt=hang, cwd=world.project)
        await until((world.project / "paused").exists)
        client.process.kill()
    async with bridge(world) as client:
        await client.call(
            "claude-steer", threadId=steered["threadId"], prompt=directive({"text": "turned"})
        )
        await client.call("claude-cancel", jobId=doomed["jobId"])
        (world.project / "paused").unlink()
        entries = await collect(client, steered, doomed, attached)
        assert [entry["state"] for entry in entries] == ["completed", "canceled", "failed"]
        assert (await client.call("claude-result", jobId=steered["jobId"])).text.endswith("turned")
        reply = {"threadId": steered["threadId"], "prompt": directive(DONE), "detach": True}
        (entry,) = await collect(client, await client.call("claude-reply-start", **reply))
        assert entry["text"] == "done"
        rows = (await client.call("claude-jobs"))["jobs"]
        assert [row.get("detached", False) for row in rows] == [True, False, True, True]
    assert not world.survivors()
