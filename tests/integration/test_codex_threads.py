"""Threads, goals and reviews on real Codex."""

import json
import shutil
import sqlite3
import uuid
from contextlib import closing

import trio

from tests.support.codex import ask, commands, finish, native_servers, prompts, running, seen
from tests.support.world import kill_all, until

ANYTHING = {"type": "custom", "instructions": "Look around"}


def said(read):
    """Each turn of a history as the texts in it."""
    return [
        [item.get("text") or item["content"][0]["text"] for item in turn["items"]]
        for turn in read["thread"]["turns"]
    ]


async def listed(bridge, **filters):
    return [each["id"] for each in (await bridge.call("codex-thread-list", **filters))["threads"]]


async def goal_of(bridge, thread):
    return (await bridge.call("codex-goal-get", threadId=thread))["goal"]


def store_of(world):
    (store,) = world.state.glob("codex/projects/*/v1")
    return store


async def test_list_read_fork_and_archive(world, each_codex):
    first = "@say Hm.\n@shell echo $((6*7))output\n@final One"
    async with world.bridge() as bridge:
        thread = (await bridge.call("codex", **ask(world, first)))["threadId"]
        on = {"threadId": thread}
        await bridge.call("codex-reply", prompt="Two", **on)
        await bridge.call("codex-reply", prompt="Three", **on)
        assert "turns" not in (await bridge.call("codex-thread-read", **on))["thread"]
        page = await bridge.call("codex-thread-read", includeTurns=True, limit=2, **on)
        assert said(page) == [[first, "Hm.", "One"], ["Two", "OK"]]
        assert "42output" not in page.text
        rest = await bridge.call("codex-thread-read", includeTurns=True, cursor="2", **on)
        assert (page["thread"]["nextCursor"], rest["thread"]["nextCursor"]) == ("2", None)
        assert said(rest) == [["Three", "OK"]]

        turn_id = page["thread"]["turns"][0]["id"]
        fork = (await bridge.call("codex-thread-fork", lastTurnId=turn_id, **on))["thread"]["id"]
        await bridge.call("codex-reply", threadId=fork, prompt="@shell touch by-fork")
        assert "Three" not in json.dumps(world.openai.requests[-1].body["input"][-8:])
        widened = ask(world, "@shell touch by-writer", "workspace-write", forkFrom=thread)
        writer = (await bridge.call("codex", **widened))["threadId"]
        assert "Three" in json.dumps(world.openai.requests[-1].body["input"][-8:])
        assert [path.name for path in world.project.glob("by-*")] == ["by-writer"]

        assert set(await listed(bridge, cwd=f"{world.project}/")) == {thread, fork, writer}
        assert await listed(bridge, cwd="/elsewhere") == []
        await bridge.call("codex-thread-archive", **on)
        assert await listed(bridge, archived=True) == [thread]
        assert len(said(await bridge.call("codex-thread-read", includeTurns=True, **on))) == 3
        assert "unarchiving" in (await bridge.refusal("codex-reply", prompt="Hi", **on))["message"]
        await bridge.call("codex-thread-unarchive", **on)
        await bridge.call("codex-reply", prompt="Hi", **on)


async def test_a_thread_archived_and_restored_straight_after_its_turn_takes_a_reply(world):
    async with world.bridge() as bridge:
        on = {"threadId": (await bridge.call("codex", **ask(world)))["threadId"]}
        await bridge.call("codex-thread-archive", **on)
        await bridge.call("codex-thread-unarchive", **on)
        assert (await bridge.call("codex-reply", prompt="Hi", **on)).text == "OK"


async def test_two_bridges_share_threads_one_writer_at_a_time(world, each_codex):
    gate = world.project / "gate"
    async with world.bridge() as one, world.bridge() as two:
        assert await listed(two) == []
        neighbour = await one.call("codex-start", **ask(world, "@hang"))
        script = "@shell until [ -e gate ]; do sleep 0.1; done"
        job = await one.call("codex-start", **ask(world, script))
        await running(world, "sleep 0.1")
        assert set(await listed(two)) == {job["threadId"], neighbour["threadId"]}
        other_spelling = job["threadId"].upper().replace("-", "")
        for bridge, thread in ((one, job["threadId"]), (two, other_spelling)):
            error = await bridge.refusal("codex-reply", threadId=thread, prompt="Too soon")
            assert error["code"] == "codex_thread_busy"
        gate.touch()
        await finish(one, job)
        assert (await two.call("codex-reply", threadId=other_spelling, prompt="Now")).text == "OK"
        fork = await one.call("codex-thread-fork", threadId=job["threadId"])
        await two.call("codex-reply", threadId=fork["thread"]["id"], prompt="It was let go")
    assert "Too soon" not in prompts(world)


async def test_a_thread_that_rests_on_one_bridge_sees_what_another_did_to_it(world):
    async with world.bridge() as one, world.bridge() as two:
        on = {"threadId": (await one.call("codex", **ask(world)))["threadId"]}
        await two.call("codex-reply", prompt="The word is kumquat.", **on)
        await one.call("codex-reply", prompt="Which word?", **on)
        assert "kumquat" in seen(world)
        await two.call("codex-goal-set", objective="Reach the summit", **on)
        world.openai.script.extend(["@final First", "@hang"])
        reply = await one.call("codex-reply", prompt="Me first", **on)
        assert (reply.text, "goalJobId" in reply.data) == ("First", True)


async def test_a_review_leaves_a_thread_with_subagents_free_for_its_reply(world):
    async with world.bridge() as bridge:
        first = await bridge.call("codex", **ask(world, allow_subagents=True))
        await bridge.call("codex-review", threadId=first["threadId"], target=ANYTHING)
        reply = await bridge.call("codex-reply", threadId=first["threadId"], prompt="Go on")
        assert reply.text == "OK"


async def test_a_goal_runs_after_the_prompt_as_a_job_that_can_be_stopped(world, each_codex):
    world.openai.script.extend(["@final First", "@shell sleep 300"])
    async with world.bridge() as bridge:
        result = await bridge.call("codex", **ask(world, "The prompt", goal="Reach the summit"))
        thread, job = result["threadId"], {"jobId": result["goalJobId"]}
        # Codex's notice that the goal is active may follow the prompt in the same request.
        assert result.text == "First" and "The prompt" in str(world.openai.requests[0].body)
        await running(world, "sleep 300")
        (row,) = (await bridge.call("codex-peek"))["turns"]
        assert (row["tool"], row["jobId"], row["threadId"]) == ("codex-goal", job["jobId"], thread)

        world.openai.script.extend(["@final Second", "@shell sleep 301"])
        reply = await bridge.call("codex-reply", threadId=thread, prompt="Me first")
        assert reply.text == "Second"
        assert (await finish(bridge, job))["state"] == "canceled"
        await running(world, "sleep 301")
        assert not commands(world, "sleep 300")

        await bridge.call("codex-cancel", jobId=reply["goalJobId"])
        assert (await finish(bridge, {"jobId": reply["goalJobId"]}))["state"] == "canceled"
        await until(lambda: not commands(world, "sleep 301"), patience=5)
        assert (await goal_of(bridge, thread))["status"] == "paused"
        assert len(world.openai.requests) == 4


async def test_goals_survive_restarts_and_only_a_reply_sets_them_going(world, each_codex):
    async with world.bridge() as bridge:
        on = {"threadId": (await bridge.call("codex", **ask(world)))["threadId"]}
        await bridge.call("codex-goal-set", objective="Tidy up", tokenBudget=300, **on)
    async with world.bridge() as bridge:
        goal = await goal_of(bridge, on["threadId"])
        assert (goal["objective"], goal["status"]) == ("Tidy up", "active")
        await bridge.call("codex-thread-read", includeTurns=True, **on)
        await bridge.call("codex-thread-fork", **on)
        await bridge.call("codex-review", target=ANYTHING, **on)
        await trio.sleep(0.3)
        assert len(world.openai.requests) == 2  # the first turn and the review
        reply = await bridge.call("codex-reply", prompt="Go on", **on)
        assert prompts(world)[2] == "Go on"
        pursuit = await finish(bridge, {"jobId": reply["goalJobId"]})
        assert (pursuit["state"], pursuit["model"]) == ("completed", reply["model"])
        assert (await goal_of(bridge, on["threadId"]))["status"] == "budgetLimited"
        await bridge.call("codex-goal-clear", **on)
        assert await goal_of(bridge, on["threadId"]) is None


async def test_an_endless_goal_ends_by_being_cleared_by_the_deadline_or_by_disconnect(world):
    async def start(bridge):
        result = await bridge.call("codex", **ask(world))
        return result["threadId"], {"jobId": result["goalJobId"]}

    async with world.bridge("--goal", "Never done", "--timeout", 6) as bridge:
        assert "goalJobId" not in (await bridge.call("codex", **ask(world, goal=" "))).data
        thread, job = await start(bridge)
        await bridge.call("codex-goal-clear", threadId=thread)
        assert (await finish(bridge, job))["state"] == "completed"
        world.openai.script.extend(["@final First", "@hang"])
        thread, job = await start(bridge)
        assert (await finish(bridge, job))["code"] == "codex_hard_timeout"
        assert (await goal_of(bridge, thread))["status"] == "paused"
        thread, job = await start(bridge)
    assert world.processes() == []
    async with world.bridge() as bridge:
        assert (await finish(bridge, job))["state"] == "canceled"
        reply = await bridge.call("codex-reply", threadId=thread, prompt="Enough", goal="")
        assert "goalJobId" not in reply.data
        assert await goal_of(bridge, thread) is None


async def test_a_goal_is_paused_rather_than_become_a_ninth_job(world):
    async with world.bridge() as bridge:
        for _ in range(8):
            await bridge.call("codex-start", **ask(world, "@hang"))
        result = await bridge.call("codex", **ask(world, goal="One more"))
        assert "goalJobId" not in result.data
        assert "paused" in result["warnings"][0]
        assert (await goal_of(bridge, result["threadId"]))["status"] == "paused"
        assert (await bridge.call("codex-peek"))["count"] == 8


async def test_reviews_of_every_target_are_read_only_and_cancellable(world, each_codex):
    sha = world.git("rev-parse", "HEAD").strip()
    (world.project / "README.md").write_text("Changed.\n")
    targets = [
        ({"type": "uncommittedChanges"}, "inline"),
        ({"type": "baseBranch", "branch": "main"}, "detached"),
        ({"type": "commit", "sha": sha, "title": "Start"}, "inline"),
        ({"type": "custom", "instructions": "Look at kumquats"}, "detached"),
    ]
    async with world.bridge() as bridge:
        thread = (await bridge.call("codex", **ask(world, sandbox="workspace-write")))["threadId"]
        for target, delivery in targets:
            world.openai.script.extend(["@shell touch by-review", "@final No findings."])
            review = await bridge.call(
                "codex-review", threadId=thread, target=target, delivery=delivery
            )
            assert "No findings." in review.text
            assert review["threadId"] == thread
            assert (review["reviewThreadId"] == thread) == (delivery == "inline")
        assert sha in str(prompts(world))
        assert "kumquats" in prompts(world)[-1]
        assert not (world.project / "by-review").exists()

        for delivery in ("inline", "detached"):
            arguments = {"threadId": thread, "target": targets[0][0], "delivery": delivery}
            world.openai.script.append("@shell sleep 300")
            job = await bridge.call("codex-review-start", **arguments)
            await running(world, "sleep 300")
            error = await bridge.refusal("codex-steer", threadId=thread, prompt="Hi")
            assert error["code"] == "codex_turn_not_active"
            await bridge.call("codex-cancel", jobId=job["jobId"])
            assert (await finish(bridge, job))["state"] == "canceled"
            await until(lambda: not commands(world, "sleep 300"), patience=5)
        entry = await finish(bridge, await bridge.call("codex-review-start", **arguments))
        assert (entry["state"], entry["threadId"]) == ("completed", thread)


async def test_subagents_exist_only_on_request_and_end_with_the_turn(world, each_codex):
    def spawner():
        return next((t for t in world.openai.requests[-1].tools if "spawn_agent" in t), None)

    async with world.bridge("--model", "gpt-5.6-terra") as bridge:
        await bridge.call("codex", **ask(world))
        assert spawner() is None
        thread = (await bridge.call("codex", **ask(world, allow_subagents=True)))["threadId"]
        task = json.dumps({"task_name": "helper", "message": "Help", "fork_turns": "none"})
        slow = "@shell touch by-agent; sleep 300"
        world.openai.script.extend([f"@call {spawner()} {task}", slow, slow])
        job = await bridge.call("codex-reply-start", threadId=thread, prompt="Delegate")
        await until(lambda: len(commands(world, "sleep 300")) == 2)
        await bridge.call("codex-cancel", jobId=job["jobId"])
        await finish(bridge, job)
        assert not commands(world, "sleep 300")
    assert not (world.project / "by-agent").exists()


def multiply(store, copies):
    """More transcripts, so that indexing them takes a while."""
    model = min(store.glob("sessions/**/*.jsonl"))
    thread, text = model.stem[-36:], model.read_text()
    for _ in range(copies):
        other = str(uuid.uuid4())
        model.with_name(model.name.replace(thread, other)).write_text(text.replace(thread, other))


def index_state(store):
    try:
        with closing(sqlite3.connect(f"file:{store}/home/state_5.sqlite?mode=ro", uri=True)) as db:
            return db.execute("SELECT status FROM backfill_state").fetchone()[0]
    except sqlite3.Error, TypeError:
        return None


async def test_the_originals_store_opens_even_after_a_killed_index_build(world, each_codex):
    async with world.bridge() as bridge:
        thread = (await bridge.call("codex", **ask(world, "Old", "workspace-write")))["threadId"]
        fork = (await bridge.call("codex", **ask(world, "Branch", forkFrom=thread)))["threadId"]
        await bridge.call("codex-goal-set", threadId=thread, objective="Old goal", tokenBudget=1)
    # All that the original keeps: it deletes its homes, and stores no policy.
    store = store_of(world)
    for path in store.iterdir():
        if path.name not in ("sessions", "archived_sessions", "thread-writer-locks", "goals"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    multiply(store, 400)
    async with world.bridge() as bridge:
        await bridge.begin_call("codex-thread-list")
        servers = await until(lambda: native_servers(world))
        await until(lambda: index_state(store) == "running")
        kill_all(servers)
        bridge.process.kill()
    assert not world.survivors()
    assert index_state(store) == "running"
    async with world.bridge() as bridge:
        assert len(await listed(bridge, limit=100)) == 100
        history = await bridge.call("codex-thread-read", threadId=fork, includeTurns=True)
        assert said(history) == [["Old", "OK"], ["Branch", "OK"]]
        assert (await goal_of(bridge, thread))["objective"] == "Old goal"
        assert len(world.openai.requests) == 2
        reply = await bridge.call("codex-reply", threadId=thread, prompt="@shell touch wrote")
    assert reply["sandbox"] == "read-only"
    assert "read-only" in reply["warnings"][0]
    assert not (world.project / "wrote").exists()


async def test_retention_deletes_old_review_threads_but_never_ours(world):
    env = {"MCP_AGENTS_CODEX_RETENTION_STARTUP_MS": "0"}
    async with world.bridge() as bridge:
        thread = (await bridge.call("codex", **ask(world)))["threadId"]
        await bridge.call("codex-review", threadId=thread, target=ANYTHING)
    store = store_of(world)
    transcripts = list(store.glob("sessions/**/*.jsonl"))
    assert len(transcripts) == 2
    with closing(sqlite3.connect(store / "home/state_5.sqlite")) as db, db:
        db.execute("UPDATE threads SET updated_at = 1700000000, updated_at_ms = 1700000000000")
    async with world.bridge(env=env) as bridge:
        await listed(bridge)
        await until(lambda: not all(path.exists() for path in transcripts))
        assert await listed(bridge) == [thread]


async def test_a_reply_does_not_follow_a_link_that_has_replaced_its_cwd(world):
    inner, outside = world.project / "inner", world.root / "outside"
    inner.mkdir()
    outside.mkdir()
    async with world.bridge() as bridge:
        first = await bridge.call("codex", **ask(world, sandbox="workspace-write", cwd=inner))
        inner.rmdir()
        inner.symlink_to(outside)
        thread = first["threadId"]
        error = await bridge.refusal("codex-reply", threadId=thread, prompt="@shell touch written")
    assert (error["code"], error["threadId"]) == ("cwd_not_found", thread)
    assert not list(outside.iterdir())
