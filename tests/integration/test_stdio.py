"""The stdio connection: openings, bad frames and every way that it ends."""

import json
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from mcp_agents import __version__
from mcp_agents.mcp import providers
from tests.support.client import RpcError
from tests.support.codex import ask, running
from tests.support.world import BRIDGE, REPOSITORY, until


async def test_the_opening_is_logged_and_the_sdk_takes_over_unnoticed(world, era):
    async with world.bridge(era=era) as bridge:
        lists = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
        before = [await bridge.request(method) for method in lists]
        assert psutil.Process(bridge.process.pid).memory_info().rss < 20 << 20
        assert (await bridge.call("ping")).data == {}
        assert [await bridge.request(method) for method in lists] == before
    assert len(before[0]["tools"]) == len(providers.load("codex").tools)
    assert bridge.process.returncode == 0
    starting, listening, ready, ending = bridge.stderr.splitlines()
    assert starting.startswith(f"[mcp-agents] starting (mcp_agents={__version__}, provider=codex,")
    assert listening == "[mcp-agents] Codex MCP adapter listening (awaiting protocol era)"
    assert ready.startswith(f"[mcp-agents] Codex MCP adapter ready (era={era},")
    assert ending == "[mcp-agents] shutting down Codex App Server runtime (stdin-end)"


@pytest.mark.parametrize("loaded", [False, True])
async def test_discover_does_not_pin_the_era(world, loaded):
    async with world.bridge(opened=False) as bridge:
        await bridge.write(b"this loads the SDK\n" if loaded else b"")
        assert (await bridge.open())["supportedVersions"] == ["2026-07-28"]
        bridge.era = "legacy"
        assert (await bridge.open())["protocolVersion"] == "2025-11-25"
        assert (await bridge.call("ping")).text == "pong"


async def test_bad_frames_cost_only_themselves(world, era):
    async with world.bridge(era=era) as bridge:
        await bridge.write(b'{"id": 1, broken\n\n[]\n' + b"[" * 100_000 + b"\n\xff\xfe\n")
        await bridge.call("ping")
        codes = [frame["error"]["code"] for frame in bridge.frames if "error" in frame]
        assert codes == [-32700, -32600, -32600, -32700]
        with pytest.raises(RpcError, match="larger than 10 MiB") as refusal:
            await bridge.call("ping", padding="x" * (10 << 20))
        assert refusal.value.data["code"] == "frame_too_large"
        assert (await bridge.call("codex", **ask(world, "@final a\ud800b"))).text == "a\ufffdb"
        await bridge.write(b"\xef\xbb\xbf")
        listing = await bridge.request("tools/call", {"name": "codex-jobs"})
        assert len(listing["structuredContent"]["jobs"]) == 1


@pytest.fixture
def sdk_gate(world):
    """The bridge cannot import the SDK until this file exists."""
    gate, hooks = world.root / "gate", world.root / "hooks"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "def hold(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'mcp_types':\n"
        f"        while not os.path.exists({str(gate)!r}): time.sleep(0.01)\n"
        "sys.addaudithook(hold)\n"
    )
    world.env["PYTHONPATH"] = str(hooks)
    return gate


async def test_a_first_call_runs_once_and_before_the_sdk_has_loaded(world, era, sdk_gate):
    async with world.bridge(era=era) as bridge:
        await bridge.request("tools/list")
        call = await bridge.begin_call("codex", **ask(world))
        await until(lambda: world.openai.requests)
        sdk_gate.touch()
        assert (await bridge.finish_call(call)).text == "OK"
        assert len((await bridge.call("codex-jobs"))["jobs"]) == len(world.openai.requests) == 1


async def test_a_first_call_that_is_cancelled_before_the_sdk_has_loaded_stops(world, era, sdk_gate):
    params = {"name": "codex", "arguments": ask(world, "@hang", cwd=str(world.project))}
    async with world.bridge(era=era) as bridge:
        await bridge.request("tools/list")
        call = await bridge.begin("tools/call", params, "first")
        await until(lambda: world.openai.requests)
        await bridge.cancel(call)
        sdk_gate.touch()
        (job,) = (await bridge.call("codex-jobs"))["jobs"]
        ended = await bridge.call("codex-wait", jobIds=[job["jobId"]], wait_ms=4000)
        assert ended["jobs"][0]["state"] == "canceled"
    assert call not in [frame.get("id") for frame in bridge.frames]


async def test_ids_1_and_quote_1_are_different_calls(world):
    params = {"name": "codex", "arguments": ask(world, "@wait 1", cwd=str(world.project))}
    async with world.bridge() as bridge:
        for request_id in (77, "77"):
            await bridge.begin("tools/call", params, request_id)
        await bridge.cancel(77)
        assert (await bridge.finish_call("77")).text == "OK"
    assert [frame["id"] for frame in bridge.frames[1:] if "id" in frame] == ["77"]


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_an_unused_bridge_exits_on_a_signal(world, signum):
    async with world.bridge("--provider", "gemini") as bridge:
        bridge.process.send_signal(signum)
        assert await bridge.process.wait() == 128 + signum
        await until(
            lambda: f"shutting down (provider=gemini, reason={signum.name})" in bridge.stderr
        )


async def test_eof_stops_the_work(world):
    async with world.bridge("--max-sandbox", "danger-full-access") as bridge:
        await bridge.begin_call("codex", **ask(world, "@shell sleep 300", "danger-full-access"))
        await running(world, "sleep 300")
    assert (bridge.process.returncode, world.processes()) == (0, [])


@pytest.mark.parametrize("closed", ["2>&-", "2>&1 | head -c0", "<&- 2>/dev/null"])
async def test_closed_streams_leave_no_loop_and_no_bridge(world, closed):
    hello = {"protocolVersion": "2025-06-18", "clientInfo": {"name": "x", "version": "1"}}
    frames = [
        {"id": 1, "method": "initialize", "params": hello | {"capabilities": {}}},
        {"id": 2, "method": "tools/list", "params": {"cursor": "loads the SDK"}},
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0"} | frame) + "\n" for frame in frames)
    done = await world.run("sh", "-c", f'"$0" {closed}', BRIDGE, stdin=lines.encode())
    assert done.returncode == 0
    assert all(json.loads(line)["jsonrpc"] for line in done.stdout.splitlines())


@pytest.mark.linux  # A Mac's file system refuses such a name.
async def test_a_project_whose_name_is_not_utf8_is_served(world):
    project = world.root / "caf\udce9"
    project.mkdir()
    async with world.bridge(cwd=project) as bridge:
        assert (await bridge.call("codex", **ask(world))).text == "OK"
        (world.root / "link").symlink_to(project)
        error = await bridge.refusal("codex-start", **ask(world, cwd=world.root / "link"))
        assert (error["code"], "caf\ufffd" in error["message"]) == ("cwd_not_found", True)


async def test_a_start_directory_that_has_gone_costs_no_connection(world):
    (gone := world.root / "gone").mkdir()
    async with world.bridge(cwd=gone) as bridge:
        gone.rmdir()
        assert (await bridge.refusal("codex", **ask(world)))["code"] == "cwd_not_found"


@pytest.mark.parametrize("change", ["upgraded", "moved"])
async def test_a_bridge_whose_package_changed_before_its_first_call_says_to_restart(
    world, era, change
):
    package = shutil.copytree(REPOSITORY / "mcp_agents", world.root / "site/mcp_agents")
    async with world.bridge(env={"PYTHONPATH": str(package.parent)}, era=era) as bridge:
        if change == "moved":
            package.rename(world.root / "elsewhere")
        else:
            (package / "__init__.py").write_text('__version__ = "99.0.0"')
        for prompt in ("Hello", "x" * 200_000):
            with pytest.raises(RpcError, match="restart the client") as refusal:
                await bridge.call("codex", **ask(world, prompt))
            assert refusal.value.data == {"code": "bridge_outdated"}
        assert (await bridge.request("tools/list"))["tools"]
    assert bridge.process.returncode == 0


def test_a_full_stderr_drops_lines_rather_than_block():
    program = "from mcp_agents import log; [log('x' * 9999) for _ in range(999)]"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0


async def test_version_and_usage_errors(world):
    assert (await world.run(BRIDGE, "-v")).stdout == f"mcp-agents v{__version__}\n"
    done = await world.run(BRIDGE, "--bogus")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: unknown option: --bogus")
