"""The browser provider with the real chrome-devtools-mcp and Chromium."""

import json
import os
import stat
import sys
from contextlib import AsyncExitStack

import psutil
import pytest

from examples.local_chromium_lease import FLAGS
from mcp_agents.browser.replies import CAVEATS
from mcp_agents.state import write_atomically
from supervisors import open_process_tree
from tests.support.browser import open_lab, requests
from tests.support.client import RpcError
from tests.support.scripted_anthropic import directive
from tests.support.world import kill_all, until

PNG = b"\x89PNG"
ROOTS = {"roots": {"listChanged": True}}

# Stands for ssh: the listener can be pointed elsewhere while its connections stay up.
TUNNEL = """
import pathlib, socket, sys, threading, contextlib

def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
pathlib.Path("listening").touch()
while True:
    near = server.accept()[0]
    far = socket.create_connection(("127.0.0.1", int(pathlib.Path("target").read_text())))
    for ends in (near, far), (far, near):
        threading.Thread(target=pump, args=ends).start()
"""


@pytest.fixture
def lab(world):
    with open_lab(world) as lab:
        yield lab


async def give_roots(client, number, directory):
    await until(lambda: len(requests(client, "roots/list")) >= number)
    request_id = requests(client, "roots/list")[number - 1]["id"]
    await client.send(id=request_id, result={"roots": [{"uri": directory.as_uri()}]})
    return request_id


async def test_a_page_is_opened_read_and_saved_and_listing_acquires_nothing(lab, world):
    log_file = world.root / "logs/devtools.log"
    flags = ["--browser_log_file", log_file, "--browser_allowed_url_pattern", f"{lab.url}/ok*"]
    flags += ["--browser_allowed_url_pattern", "about:*", "--browser_app_port", 3000]
    env = {"MCP_AGENTS_BROWSER_VIEWPORT": "800x600"}
    async with lab.bridge(*flags, env=env, capabilities=ROOTS) as client:
        assert await give_roots(client, 1, world.project) == 0
        tools = {tool["name"]: tool for tool in (await client.request("tools/list"))["tools"]}
        assert all(tools[name]["description"].endswith(text) for name, text in CAVEATS.items())
        assert "pageId" not in tools["take_snapshot"]["inputSchema"]["properties"]
        with pytest.raises(RpcError, match="no such tool"):
            await client.call("no_such_tool")
        assert lab.ran("acquire") == []

        await client.call("navigate_page", url=f"{lab.url}/ok")
        assert "Fresh turnips" in (await client.call("take_snapshot")).text
        await client.call("take_screenshot", filePath=world.project / "shot.png")
        assert (world.project / "shot.png").read_bytes().startswith(PNG)
        assert (await client.attempt("take_screenshot", filePath=world.home / "no.png")).is_error
        await client.attempt("new_page", url=f"{lab.url}/forbidden")
        assert lab.hits == ["/ok"]

        huge = await client.refusal("evaluate_script", function="() => 'x'.repeat(11e6)")
        assert huge["code"] == "result_too_large"
        assert "Shop" in (await client.call("list_pages")).text

        (downstream,) = world.processes("chrome-devtools-mcp")
        assert downstream.children() == []  # It has no telemetry sender or update checker.
        assert "CrUX" not in client.stderr  # It announces that, if it is on.
        assert "unknown" not in client.stderr.lower()  # It would say that of a misspelt flag.
    assert stat.S_IMODE(log_file.stat().st_mode) == 0o600 and log_file.read_text()
    (acquired,) = lab.ran("acquire")
    assert (acquired["--viewport"], acquired["--app-port"]) == ("800x600", "3000")
    assert f"browser passthrough: session_id={acquired['--session']}" in client.stderr
    assert lab.reasons == ["shutdown"]
    assert client.process.returncode == 0


async def test_claude_code_can_drive_the_browser(lab, world):
    config = {"mcpServers": {"browser": {"command": "mcp-agents", "args": lab.flags}}}
    shot = world.project / "shot.png"
    prompt = directive(
        {"tool": "mcp__browser__navigate_page", "input": {"url": lab.url}},
        {"tool": "mcp__browser__take_screenshot", "input": {"filePath": str(shot)}},
        {"tool": "mcp__browser__take_snapshot", "input": {}},
        {"echo": True},
    )
    options = ["--strict-mcp-config", "--mcp-config", json.dumps(config)]
    options += ["--allowedTools", "mcp__browser", "-p"]
    done = await world.run(world.bin / "claude", *options, stdin=prompt.encode())
    assert "Fresh turnips" in done.stdout, done
    assert shot.read_bytes().startswith(PNG)
    await until(lambda: not world.processes())
    assert lab.reasons == ["shutdown"]


async def test_a_chrome_killed_in_mid_navigation_fails_the_call_and_nothing_is_replayed(lab, world):
    async with lab.bridge(capabilities=ROOTS) as client:
        await give_roots(client, 1, world.project)
        sent = await client.begin_call("navigate_page", url=f"{lab.url}/hang", timeout=100_000)
        queued = await client.begin_call("navigate_page", url=f"{lab.url}/queued")
        await until(lambda: lab.hits)
        await client.send(method="notifications/roots/list_changed")
        await until(lambda: len(requests(client, "roots/list")) == 2)
        stale = requests(client, "roots/list")[1]["id"]
        lab.chromium().kill()
        sent, queued = await client.finish_call(sent), await client.finish_call(queued)
        assert sent["code"] == queued["code"] == "browser_lease_replaced"
        assert (sent["outcomeUnknown"], queued["outcomeUnknown"]) == (True, False)
        assert sent.is_error and "may or may not have taken effect" in "".join(sent.texts)

        # The new process counts its ids from 0 again. A late answer to the old one is dropped.
        alias = await give_roots(client, 3, world.project)
        assert alias.startswith("mcp-agents/browser/downstream-request/")
        for late in (0, stale):
            await client.send(id=late, result={"roots": [{"uri": world.home.as_uri()}]})
        await client.call("navigate_page", url=f"{lab.url}/next")
        await client.call("take_screenshot", filePath=world.project / "shot.png")
        assert (await client.attempt("take_screenshot", filePath=world.home / "no.png")).is_error
        assert lab.hits == ["/hang", "/next"]

        # A death between calls is reported too, once, and the lease is given up without a call.
        lab.chromium().kill()
        await until(lambda: len(lab.reasons) == 2)
        refusal = await client.refusal("list_pages")
        assert (refusal["code"], refusal["stateLost"]) == ("browser_lease_replaced", True)
        assert refusal["action"] == "reacquire_before_next_call"
    assert lab.reasons == ["idle", "idle"]
    assert sum("protocolVersion" in frame.get("result", {}) for frame in client.frames) == 1


async def test_another_chrome_on_the_port_is_noticed_before_a_call_and_after_a_result(lab, world):
    async def start_chromium(name):
        profile = world.root / name
        argv = [*FLAGS.split(), "--remote-debugging-port=0", f"--user-data-dir={profile}"]
        argv += ["--no-sandbox"] * (os.geteuid() == 0) + ["about:blank"]
        await stack.enter_async_context(open_process_tree(["chromium", *argv], env=world.env))
        port = profile / "DevToolsActivePort"
        return (await until(lambda: port.exists() and port.read_text().split()))[0]

    (world.root / "tunnel.py").write_text(TUNNEL)
    lab.lease(
        acquire=f"rm -f listening; {sys.executable} ../tunnel.py $port &\n"
        "until [ -e listening ]; do sleep 0.02; done\n"
        "printf 'record_version=1\\nstate=ready\\ngeneration=%s\\n' $$\n"
        "printf 'local_cdp_port=%s\\nbrowser_url=http://127.0.0.1:%s\\n' $port $port",
        release=":",
    )
    target = world.project / "target"
    async with AsyncExitStack() as stack, lab.bridge() as client:
        ours, other = await start_chromium("ours"), await start_chromium("other")
        write_atomically(target, ours.encode())
        await client.call("navigate_page", url=f"{lab.url}/first")
        write_atomically(target, other.encode())
        refusal = await client.refusal("navigate_page", url=f"{lab.url}/never")
        assert (refusal["code"], refusal["outcomeUnknown"]) == ("browser_lease_replaced", False)

        await client.call("navigate_page", url=f"{lab.url}/second")
        script = "() => fetch('/hang').catch(() => 'done')"
        running = await client.begin_call("evaluate_script", function=script)
        await until(lambda: "/hang" in lab.hits)
        write_atomically(target, ours.encode())
        lab.answer_hung_requests()
        result = await client.finish_call(running)
        assert (result["code"], result["outcomeUnknown"]) == ("browser_lease_replaced", True)
        await until(lambda: len(lab.reasons) == 2)
    assert lab.hits[:3] == ["/first", "/second", "/hang"] and "/never" not in lab.hits
    assert lab.reasons == ["idle", "idle"]


async def test_twenty_calls_share_a_slow_acquire_in_order_after_two_port_races(lab, world):
    lab.lease(
        acquire="until [ -e go ]; do sleep 0.02; done\n"
        f"[ $(grep -c ^acquire {lab.journal}) = 3 ] || exit 75\nexample"
    )
    async with lab.bridge() as client:
        push = "() => (window.order ??= []).push({})".format
        calls = [await client.begin_call("evaluate_script", function=push(n)) for n in range(21)]
        await until(lambda: {each["progressToken"] for each in client.progress} == set(calls))
        await client.cancel(canceled := calls.pop(7))
        assert await client.request("ping") == {}
        (world.project / "go").touch()
        assert not any([(await client.finish_call(call)).is_error for call in calls])
        order = await client.call("evaluate_script", function="() => order.join()")
        assert '"' + ",".join(str(n) for n in range(21) if n != 7) + '"' in order.text
    assert len({run["--local-cdp-port"] for run in lab.ran("acquire")}) == 3
    assert lab.reasons == ["shutdown"]
    answered = [frame["id"] for frame in client.frames if "method" not in frame]
    assert canceled not in answered and len(answered) == len(set(answered)) == 23


async def test_a_lease_idles_out_only_between_calls_and_survives_until_its_release(lab, world):
    lab.lease(release="(set -- status --generation $5; example) && touch alive\nexample")
    async with lab.bridge("--browser_idle_timeout", "0.2") as client:
        slow = "() => new Promise(done => setTimeout(done, 1000, 'slept'))"
        assert "slept" in (await client.call("evaluate_script", function=slow)).text
        await until(lambda: lab.reasons)
        await client.call("navigate_page", url=lab.url)
        assert (world.project / "alive").exists()
        await until(lambda: len(lab.reasons) == 2)
    assert lab.reasons == ["idle", "idle"]


@pytest.mark.parametrize("victim", ["bridge", "keeper"])
async def test_a_lease_is_released_after_a_kill(lab, world, victim, process_model):
    async with lab.bridge() as client:
        await client.call("list_pages")
        if victim == "bridge":
            client.process.kill()
        else:
            max(world.processes("keeper.py"), key=psutil.Process.create_time).kill()
    await until(lambda: not world.processes())
    assert lab.reasons == ["shutdown"]


async def test_the_next_bridge_releases_what_a_bridge_and_keeper_killed_together_held(lab, world):
    async with lab.bridge() as client:
        await client.call("list_pages")
        async with lab.bridge():  # It leaves alone a lease that is held.
            pass
        assert lab.reasons == []
        bridge = psutil.Process(client.process.pid)
        bridge.suspend()
        kill_all([*bridge.children(), bridge])
    assert lab.chromium()
    async with lab.bridge():
        await until(lambda: not world.processes("chromium-lease-"))
    assert lab.reasons == ["shutdown"]
    assert lab.ran("release")[0]["--session"] == lab.ran("acquire")[0]["--session"]
