"""Lease commands and downstreams that misbehave."""

import json
import os
import signal
import sys

import pytest
import trio
import trio.testing

from mcp_agents import browser
from mcp_agents.settings import Settings
from mcp_agents.wire import Wire
from supervisors import open_companions
from tests.support.browser import open_lab
from tests.support.client import RpcError, open_stdio
from tests.support.world import BRIDGE, until

RECORD = (
    "printf 'record_version=1\\nstate=ready\\ngeneration=%s\\n' $$\n"
    "printf 'local_cdp_port=%s\\nbrowser_url=http://127.0.0.1:%s\\n' $port $port\n"
)
# What the real one cannot be made to do: each call's `say` is printed with the call's id in it.
PUPPET = f"""#!{sys.executable}
import json, os, sys, time

for line in sys.stdin:
    frame = json.loads(line)
    say = frame.get("params", {{}}).get("arguments", {{}}).get("say")
    if frame["method"] == "initialize":
        say = '{{"id":ID,"result":{{}}}}'
    for byte in (say + "\\n").replace("ID", json.dumps(frame["id"])).encode() if say else ():
        os.write(1, bytes([byte]))
        time.sleep(byte > 127 and 0.01)
"""


@pytest.fixture
def lab(world):
    with open_lab(world) as lab:
        yield lab


def answer(text, **more):
    result = {"content": [{"type": "text", "text": text}], **more}
    return '{"jsonrpc":"2.0","id":ID,"result":' + json.dumps(result, ensure_ascii=False) + "}"


async def test_each_failure_of_acquire_has_its_error_and_what_it_named_is_released(lab, world):
    failed = "browser_provisioning_failed"
    preflight = "GUI not verified: dev server not reachable on :3000"
    # A case has acquire's script, the code, part of the message, and how often each verb runs.
    cases = [
        ("echo 'all rented' >&2; exit 69", "browser_unavailable", "all rented", 1, 0),
        (f"echo '{preflight}'; exit 69", "browser_dev_server_unreachable", preflight, 1, 0),
        (
            "echo GUI not verified, MinIO unreachable; exit 69",
            "browser_minio_unreachable",
            "",
            1,
            0,
        ),
        ("exit 75", failed, "3 ports in a row", 3, 0),
        ("echo generation=$$; exit 3", failed, "status 3", 1, 1),
        ("echo hello", failed, "lacks the line record_version=1", 1, 0),
        (RECORD + "echo state=ready", failed, "has state twice", 1, 1),
        ("port=1\n" + RECORD, failed, "lacks the line local_cdp_port=", 1, 1),
        ("sleep 300 &\n" + RECORD, failed, "no Chrome answers", 1, 1),
        ("head -c 11000000 /dev/zero; sleep 300", failed, "more than 10 MiB", 1, 0),
    ]
    async with lab.bridge() as client:
        for acquire, code, words, acquires, releases in cases:
            lab.journal.write_text("")
            lab.lease(acquire=acquire, release="exit 4")
            result = await client.attempt("list_pages")
            assert result.is_error and result["code"] == code, result
            assert words in result.text and result.text.startswith("GUI not verified")
            if words == preflight:
                assert result.texts == [preflight]
            await until(lambda: len(world.processes("keeper.py")) <= 1 and not leases(world))
            assert (len(lab.ran("acquire")), len(lab.reasons)) == (acquires, releases), acquire
            assert not world.processes("chromium-lease-") and not world.processes("sleep")
    assert client.stderr.count("release exited with status 4") == 4


def leases(world):
    return list(world.state.glob("browser/leases/*"))


@pytest.mark.parametrize("moment", ["before the record", "after the record"])
async def test_a_bridge_killed_during_acquire_still_releases_what_was_acquired(lab, world, moment):
    wait = "touch waiting; while :; do sleep 0.05; done"
    late = f"finish() {{ echo closing >&2; sleep 0.2\n{RECORD}exit; }}; trap finish TERM\n{wait}"
    lab.lease(acquire=late if moment == "before the record" else RECORD + wait, release=":")
    async with lab.bridge() as client:
        await client.begin_call("list_pages")
        await until((world.project / "waiting").exists)
        client.process.kill()
    await until(lambda: not world.processes())
    assert lab.reasons == ["shutdown"]


async def test_odd_ids_and_odd_answers_cost_only_their_own_call(lab, world):
    world.script("chrome-devtools-mcp", PUPPET)
    async with lab.bridge() as client:
        for request_id in (70, "70"):
            arguments = {"say": answer(f"é€😀 {request_id!r}")}
            await client.begin("tools/call", {"name": "t", "arguments": arguments}, request_id)
        assert (await client.finish_call(70)).text == "é€😀 70"
        assert (await client.finish_call("70")).text == "é€😀 '70'"

        twice = await client.call("t", say=f"noise\n{answer('first')}\n{answer('second')}")
        assert twice.text == "first"
        half = await client.call("t", say=answer("half ?").replace("?", "\\ud83d"))
        assert half.text == "half \ufffd"
        broken = await client.refusal("t", say='{"id":ID,"result":{"content":[')
        assert (broken["code"], broken["outcomeUnknown"]) == ("browser_lease_replaced", True)
        reserved = await client.begin(
            "tools/call", {"name": "t"}, "mcp-agents/browser/initialize/1"
        )
        assert (await client.finish_call(reserved))["code"] == "reserved_request_id"

        await client.begin("ping", request_id="open")
        await client.begin("ping", request_id="open")
        with pytest.raises(RpcError, match="still open"):
            await client.finish(None)
        await client.cancel("open")
        with pytest.raises(RpcError, match="10 MiB"):
            await client.call("t", say="x" * (11 << 20))

        words = "Could not connect to Chrome. Failed to fetch browser webSocket URL from here"
        cannot_connect = answer(words, isError=True, structuredContent=None)
        native = await client.attempt("t", say=cannot_connect)
        assert (native.texts, native.data) == ([words], None)
        lab.lease(status="exit 69")
        enriched = await client.attempt("t", say=cannot_connect)
        assert (enriched.text, enriched["code"]) == (words, "browser_lease_replaced")
        await until(lambda: lab.reasons)
    assert len(lab.ran("status")) == 2 and lab.reasons == ["idle"]
    answered = [frame["id"] for frame in client.frames if "method" not in frame]
    assert len(answered) == len(set(answered)) and "open" not in answered


async def test_a_dead_downstream_ends_the_bridge_after_one_answer_each(lab, world):
    # The sleeper holds the pipes of the process that dies.
    world.script("puppet", PUPPET)
    world.script("chrome-devtools-mcp", "#!/bin/sh\nsleep 300 &\nexec puppet\n")
    async with lab.bridge() as client:
        sent = await client.begin_call("t", say='{"method":"notifications/message"}')
        queued, ping = await client.begin_call("t"), await client.begin("ping")
        await until(lambda: client.frames[-1].get("method") == "notifications/message")
        world.processes("bin/puppet")[0].kill()
        assert (await client.finish_call(sent))["outcomeUnknown"] is True
        assert (await client.finish_call(queued))["outcomeUnknown"] is False
        with pytest.raises(RpcError, match="exited with status -9") as caught:
            await client.finish(ping)
        assert caught.value.code == -32001
        assert await client.process.wait() == 128 + signal.SIGKILL
    assert lab.reasons == ["shutdown"]


async def test_a_downstream_that_cannot_start_is_explained_to_the_client(lab):
    async with lab.bridge("--browser_command", "no-such-program", opened=False) as client:
        with pytest.raises(RpcError, match="cannot start chrome-devtools-mcp"):
            await client.open()
        assert await client.process.wait() == 1


async def test_the_downstream_never_comes_from_the_workspace(lab, world):
    planted = world.project / "node_modules/.bin"
    planted.mkdir(parents=True)
    world.script("chrome-devtools-mcp", "#!/bin/sh\nexit 9\n").rename(
        planted / "chrome-devtools-mcp"
    )
    world.script("npx", '#!/bin/sh\necho "npx in $PWD: $*" >&2\nexit 5\n')
    env = {"PATH": f"{planted}:node_modules/.bin:{world.env['PATH']}"}
    async with lab.bridge(env=env, opened=False) as client:
        assert await client.process.wait() == 5
        await until(lambda: "--package=chrome-devtools-mcp@latest" in client.stderr)
    assert f"[chrome-devtools] npx in {world.state}/browser/npx: " in client.stderr


async def test_a_closed_stderr_changes_nothing(lab, world):
    argv = ["bash", "-c", 'exec 2> >(:); wait $!; exec "$@"', "bash", str(BRIDGE), *lab.flags]
    async with open_stdio(argv, world.env, world.project, era="legacy") as client:
        assert await client.request("ping") == {}
    assert client.process.returncode == 0


async def test_a_timeout_too_small_to_acquire_in_is_refused(lab, world):
    done = await world.run(BRIDGE, *lab.flags, "--timeout", "19")
    assert done.returncode == 1 and "above 19 seconds" in done.stderr


@pytest.fixture
def clock():
    """Runs like the real one, and can be put forward."""
    return trio.testing.MockClock(rate=1)


async def test_deadlines_at_their_real_values(lab, world, clock, monkeypatch):
    async def begin(request_id, tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        frame = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}
        await requests.send_all(json.dumps(frame).encode() + b"\n")

    async def finish(request_id):
        await until(lambda: request_id in results)
        return results[request_id]

    monkeypatch.setattr(os, "environ", world.env)
    monkeypatch.chdir(world.project)
    requests, incoming = trio.testing.memory_stream_one_way_pair()
    wire, results = Wire(incoming, None), {}
    wire.send = lambda line: results.update({(f := json.loads(line)).get("id"): f.get("result")})
    async with open_companions() as nursery:
        nursery.start_soon(browser.serve, Settings(browser_lease_command=("lease",)), wire)

        # A hung acquire gets TERM, so that it can close its tunnels.
        lab.lease(acquire="trap 'touch closed; exit' TERM; touch hung; sleep 300")
        await begin(1, "list_pages")
        await until((world.project / "hung").exists)
        clock.jump(582)
        error = (await finish(1))["structuredContent"]
        assert error["code"] == "browser_provisioning_failed" and "582 s" in error["message"]
        await until((world.project / "closed").exists)

        # A hung call fails alone: the lease stays, and so does the call behind it.
        lab.lease()
        await begin(2, "navigate_page", url=lab.url)
        await finish(2)
        await begin(3, "evaluate_script", function="() => fetch('/hang')")
        probes = trio.to_thread.current_default_thread_limiter()  # A jump would fail one.
        await until(lambda: "/hang" in lab.hits and not probes.borrowed_tokens)
        clock.jump(600)
        await begin(4, "list_pages")
        error = (await finish(3))["structuredContent"]
        assert error["outcomeUnknown"] and "600 s" in error["message"]
        assert "Shop" in str(await finish(4)) and lab.reasons == []

        # A frozen Chrome closes no socket.
        lab.chromium().suspend()
        clock.rate = 10
        await until(lambda: lab.reasons, patience=300)
        clock.rate = 1
        await begin(5, "list_pages")
        assert (await finish(5))["structuredContent"]["code"] == "browser_lease_replaced"
    assert lab.reasons == ["idle"]
