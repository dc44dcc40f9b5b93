"""The daemon: who gets in, what each may reach, and what becomes of work when someone leaves."""

import json
import os
import signal
import socket
import struct
import time

import psutil
import pytest
import trio

from tests.support.codex import commands
from tests.support.daemon import ROOT, free_port, open_daemon
from tests.support.scripted_anthropic import directive
from tests.support.world import BRIDGE, kill_all, until

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def modern_call(tool, **arguments):
    """The body and the extra headers of one call."""
    params = {"name": tool, "arguments": arguments, "_meta": META}
    frame = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool}
    return json.dumps(frame, default=str).encode(), headers


def turn(cwd, prompt, sandbox="read-only"):
    return {"cwd": cwd, "prompt": prompt, "sandbox": sandbox}


def sleepers(world):
    return commands(world, "sleep 1000")


async def test_a_refused_request_runs_nothing(world):
    body, routing = modern_call("codex", **turn(world.project, "@final ran"))
    async with open_daemon(world) as daemon:
        listening = psutil.Process(daemon.process.pid).net_connections()
        assert [each.laddr for each in listening] == [("127.0.0.1", daemon.port)]
        for status, headers in [
            (403, {"Host": "attacker.example", "Authorization": None}),
            (403, {"Host": "localhost.attacker.example"}),
            (403, {"Origin": "https://attacker.example"}),
            (403, {"Origin": "http://127.0.0.1.attacker.example"}),
            (403, {"Origin": "null"}),
            (401, {"Authorization": None, ROOT: None}),
            (401, {"Authorization": "Bearer " + "0" * 64}),
            (401, {"Authorization": b"Bearer \xe9"}),
            (401, {"Authorization": daemon.token}),
            (400, {ROOT: None}),
            (400, {ROOT: "project"}),
            (400, {ROOT: f"{world.project}/README.md"}),
            (400, {ROOT: f"{world.project}%00"}),
        ]:
            response = await daemon.fetch(body, routing | headers)
            assert response.status == status, headers
            assert response.headers["content-type"] == "text/plain; charset=utf-8"
            assert response.text.count("\n") == 1
            assert (response.headers.get("www-authenticate") == "Bearer") == (status == 401)
        assert "did not expand" in (await daemon.fetch(body, {ROOT: "${PWD}"})).text
        assert (await daemon.fetch(body, {"Authorization": None}, path="/mcp/")).status == 404
        assert (await daemon.fetch(method="GET")).status == 405

        huge = body.ljust((10 << 20) + 1)
        for framing in ({}, {"Content-Length": None, "Transfer-Encoding": "chunked"}):
            response = await daemon.fetch(huge, routing | framing)
            assert (response.status, response.headers["connection"]) == (413, "close")
        async with await trio.open_tcp_stream("127.0.0.1", daemon.port) as stream:
            await stream.send_all(head(daemon, {"Content-Length": 1 << 40}))
            assert b" 413 " in await stream.receive_some()  # before a byte of the body
        assert not world.openai.requests and not world.processes("app-server")

        local = {"Host": f"LOCALHOST:{daemon.port}", "Origin": "http://localhost:3000"}
        assert '"ran"' in (await daemon.fetch(huge[:-1], routing | local)).text


def head(daemon, headers):
    lines = [f"{name}: {value}\r\n" for name, value in (daemon.headers() | headers).items()]
    return f"POST /mcp HTTP/1.1\r\n{''.join(lines)}\r\n".encode()


async def test_the_token_file(world):
    async def headers(*flags, **options):
        return await world.run(BRIDGE, "http-auth-headers", *flags, **options)

    async def serve(port, *flags):
        return await world.run(BRIDGE, "--transport", "http", "--http-port", port, *flags)

    file = world.state / "http/bearer-token"
    assert "start the daemon" in (await headers()).stderr
    assert not world.state.exists()
    async with open_daemon(world, "--provider", "gemini") as daemon:
        assert file.read_text() == f"{bytes.fromhex(daemon.token).hex()}\n"
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        second = await serve(daemon.port)
        assert second.returncode == 1
        assert f"error: cannot listen on 127.0.0.1:{daemon.port}" in second.stderr
    assert os.listdir(file.parent) == [file.name]
    assert (await headers()).stdout == f'{{"Authorization":"Bearer {daemon.token}"}}\n'
    assert (await headers(env={"MCP_AGENTS_CODEX_SESSION_RETENTION_DAYS": "x"})).returncode == 0
    assert "absolute" in (await headers("--http-token-file", "token")).stderr
    assert "absolute" in (await headers(env={"XDG_STATE_HOME": "state"})).stderr

    file.chmod(0o644)
    refused = await serve(free_port())
    assert refused.returncode == 1 and "is open to other users" in refused.stderr
    assert file.stat().st_mode & 0o777 == 0o644


async def test_the_root_is_a_boundary(world):
    inner, other = world.project / "inner é 项目", world.project / "other"
    inner.mkdir()
    other.mkdir()
    (inner / "link").symlink_to(other)
    (world.root / "alias").symlink_to(inner)
    (other / "secret.png").write_bytes(b"\x89PNG")
    async with open_daemon(world) as daemon, daemon.client() as wide:
        thread = {"threadId": (await wide.call("codex", **turn(other, "hi")))["threadId"]}
        job = (await wide.call("codex-start", **turn(other, "hi")))["jobId"]
        await wide.call("codex-wait", jobIds=[job])
        asked = len(world.openai.requests)
        async with daemon.client(inner) as narrow, daemon.client(world.root / "alias") as alias:
            for tool, arguments in [
                ("codex", turn(other, "hi")),
                ("codex", turn(inner / "link", "hi")),
                ("codex-start", turn(f"{inner}/../other", "hi")),
                ("codex", turn(inner, "hi") | {"images": [inner / "link/secret.png"]}),
            ]:
                refusal = await narrow.refusal(tool, **arguments)
                assert refusal["code"] == "codex_workspace_outside_project", arguments
            for tool, arguments in [
                ("codex-reply", thread | {"prompt": "hi"}),
                ("codex-review", thread | {"target": {"type": "uncommittedChanges"}}),
                ("codex-goal-set", thread | {"objective": "go"}),
                ("codex-thread-read", thread),
                ("codex-thread-fork", thread),
                ("codex", turn(inner, "hi") | {"forkFrom": thread["threadId"]}),
            ]:
                refusal = await narrow.refusal(tool, **arguments)
                assert refusal["code"] == "codex_workspace_outside_project", tool
            assert (await narrow.refusal("codex-result", jobId=job))["code"] == "job_not_found"
            assert len(world.openai.requests) == asked

            # A thread's folder may be swapped for a link after the thread was made.
            (inner / "sub").mkdir()
            own = {
                "threadId": (await narrow.call("codex", **turn(inner / "sub", "hi")))["threadId"]
            }
            (inner / "sub").rmdir()
            (inner / "sub").symlink_to(other)
            for tool, arguments in [
                ("codex-reply", {"prompt": "hi"}),
                ("codex-review", {"target": {"type": "uncommittedChanges"}}),
                ("codex-goal-set", {"objective": "go"}),
            ]:
                refusal = await narrow.refusal(tool, **own, **arguments)
                assert refusal["code"] == "codex_workspace_outside_project", tool

            job = (await narrow.call("codex-start", **turn(inner, "@hang")))["jobId"]
            assert [row["jobId"] for row in (await alias.call("codex-peek"))["turns"]] == [job]


async def test_claude_takes_the_root_if_it_is_given(world):
    root = world.project / "café"
    root.mkdir()
    async with open_daemon(world, "--provider", "claude", cwd=world.project) as daemon:
        async with daemon.client(None) as anywhere:
            assert (await anywhere.call("claude", **turn(world.home, "hi"))).text
        async with daemon.client(root, era="legacy") as bound:
            refusal = await bound.refusal("claude-start", cwd=world.project, prompt="hi")
            assert refusal["code"] == "claude_workspace_outside_project"
            asked = len(world.anthropic.requests)
            call = await bound.begin_call("claude_code", prompt=directive({"hang": True}))
            await until(lambda: len(world.anthropic.requests) > asked)
            assert str(root) in {each.cwd() for each in world.processes("stream-json")}
            bound.disconnect(call)
            await until(lambda: not world.processes("stream-json"))


async def test_a_disconnect_cancels_a_call_but_no_job(world, era):
    async with open_daemon(world) as daemon:
        async with daemon.client(era=era) as client:
            job = (await client.call("codex-start", **turn(world.project, "@hang")))["jobId"]
            prompt = "@shell sleep 1000"
            call = await client.begin_call("codex", **turn(world.project, prompt))
            await until(lambda: sleepers(world))
            client.disconnect(call)
            await until(lambda: not sleepers(world))
        async with daemon.client(era=era) as another:
            status = await another.call("codex-status", jobId=job, cursor=0, wait_ms=0)
            assert status["state"] == "running"


async def test_a_silent_call_gets_its_headers_before_its_result(world):
    async with open_daemon(world) as daemon, daemon.client() as client:
        job = (await client.call("codex-start", **turn(world.project, "@hang")))["jobId"]
        body, routing = modern_call("codex-wait", jobIds=[job])
        connection, started = await daemon.connect(), time.monotonic()
        async with connection.stream:
            response = await connection.begin("POST", "/mcp", daemon.headers() | routing, body)
            assert time.monotonic() - started < 14  # The SDK alone takes 15 s.
            assert response.headers["content-type"] == "text/event-stream"
            await client.call("codex-cancel", jobId=job)
            result = json.loads((await connection.text()).partition("data: ")[2])["result"]
        assert result["structuredContent"]["jobs"][0]["state"] == "canceled"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_sandboxed_commands_cannot_read_the_token(world, transport):
    prompt = f"@shell cat README.md {world.state}/http/bearer-token\n@final {{output}}"
    async with (
        open_daemon(world) as daemon,
        world.bridge() if transport == "stdio" else daemon.client() as client,
    ):
        for sandbox in ("read-only", "workspace-write"):
            said = (await client.call("codex", **turn(world.project, prompt, sandbox))).text
            assert "A project." in said and "bearer-token: " in said
            assert daemon.token not in said


async def test_claude_cannot_read_a_token_in_either_place(world):
    custom = world.root / "keys/token"
    async with (
        open_daemon(world, "--provider", "gemini") as other,
        open_daemon(world, "--provider", "claude", "--http-token-file", custom) as daemon,
        daemon.client() as client,
    ):
        files = [world.state / "http/bearer-token", custom]
        steps = [{"tool": "Read", "input": {"file_path": str(file)}} for file in files]
        steps += [{"tool": "Bash", "input": {"command": f"cat {file}"}} for file in files]
        steps += [{"tool": "Read", "input": {"file_path": f"{world.project}/README.md"}}]
        prompt = directive(*steps, {"echo": True})
        for sandbox in ("read-only", "workspace-write"):
            said = await client.call("claude", **turn(world.project, prompt, sandbox))
            assert "A project." in said.text
        seen = str(world.anthropic.requests)
        assert "README.md" in seen and daemon.token not in seen and other.token not in seen


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_projects_fail_apart_and_end_together(world, ending):
    second = world.root / "second"
    second.mkdir()
    gate = "@shell until [ -e go ]; do sleep 0.1; done\n@final through"
    opened = open_daemon(world, "--max-sandbox", "danger-full-access")
    async with opened as daemon, daemon.client() as one, daemon.client(second) as two:
        doomed = await one.begin_call("codex", **turn(world.project, "@hang"))
        spared = await two.begin_call("codex", **turn(second, gate))
        await until(lambda: len(world.openai.requests) == 2)
        kill_all([p for p in world.processes("app-server") if p.cwd() == str(world.project)])
        assert (await one.finish_call(doomed))["code"] == "codex_outcome_unknown"
        (second / "go").touch()
        assert (await two.finish_call(spared)).text == "through"

        stubborn = "@shell setsid sleep 1000 & sleep 1000"
        await one.call("codex-start", **turn(world.project, stubborn, "danger-full-access"))
        await two.begin_call("codex", **turn(second, "@shell sleep 1000"))
        await until(lambda: len(sleepers(world)) == 3)
        assert "connection from port" in (await world.run(BRIDGE, "ps", "--tree")).stdout
        daemon.process.send_signal(ending)
        assert await daemon.process.wait() == (143 if ending == signal.SIGTERM else -9)
        assert not world.survivors(0 if ending == signal.SIGTERM else 10)


async def test_a_runtime_stays_while_it_has_work_and_its_results_outlive_it(world):
    reaped = f"reaped idle Codex runtime (project={world.project})"
    flags = ("--http-runtime-idle-timeout", "0.2")
    async with open_daemon(world, *flags) as daemon, daemon.client() as client:
        started = await client.call("codex-start", **turn(world.project, "@wait 1\n@final late"))
        await until(lambda: reaped in daemon.stderr and not world.processes("app-server"))
        assert daemon.stderr.index("job terminal") < daemon.stderr.index(reaped)
        result = await client.call("codex-result", jobId=started["jobId"])
        assert result.text == "late"
        await until(lambda: daemon.stderr.count(reaped) == 2)

        reply = {"threadId": result["threadId"], "prompt": "@hang"}
        call = await client.begin_call("codex-reply", **reply)
        await until(lambda: len(world.openai.requests) == 2)
        kill_all(world.processes("app-server"))
        assert (await client.finish_call(call))["code"] == "codex_outcome_unknown"
        await until(lambda: daemon.stderr.count(reaped) == 3)
        assert (await client.call("codex-reply", **reply | {"prompt": "hi"})).text == "OK"


async def test_bad_clients_affect_nobody_and_delay_nothing(world):
    world.script("agy", "#!/bin/sh\nhead -c 9000000 /dev/zero | tr '\\0' x\n")
    body, routing = modern_call("gemini", prompt="much")
    whole = routing | {"Content-Length": len(body)}
    flags = ("--provider", "gemini", "--http-runtime-idle-timeout", "0.2")
    async with open_daemon(world, *flags) as daemon, daemon.client() as client:
        process, streams = psutil.Process(daemon.process.pid), []
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": 13}
        upgrade = head(daemon, upgrade | {"Sec-WebSocket-Key": "a" * 22 + "=="})
        for opening in [
            head(daemon, whole) + body,  # and never reads the answer
            b"",
            b"POST /mcp HTTP/1.1\r\nHost: loc",
            head(daemon, whole) + body[:9],
            head(daemon, whole | {"Authorization": ""}) + body[:9],
            b"\x16\x03\x01 not HTTP\r\n\r\n",
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 99,
            head(daemon, {"Upgrade": "h2c", "HTTP2-Settings": "é"}),
            upgrade.replace(b"POST", b"GET"),
        ]:
            streams.append(await trio.open_tcp_stream("127.0.0.1", daemon.port))
            await streams[-1].send_all(opening)
        await until(lambda: "reaped idle" in daemon.stderr)
        assert (await client.call("ping")).text == "pong"

        for stream in streams[1:]:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            await stream.aclose()
        await until(lambda: len(process.net_connections()) == 3)
        daemon.process.terminate()
        with trio.fail_after(20):
            assert await daemon.process.wait() == 143
        await streams[0].aclose()
