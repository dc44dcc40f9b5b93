"""What the contract suite does not ask of Gemini CLI and opencode. Each is slow to start."""

import http.client
import json
from contextlib import closing

import psutil
import pytest

from tests.support.acp import AGENTS, KEY, open_acp_agent
from tests.support.claude import put
from tests.support.world import BRIDGE, until


@pytest.fixture(params=AGENTS)
def agent(request, world):
    with open_acp_agent(world, request.param) as agent:
        yield agent


def ask(world, *steps, **more):
    return {"prompt": "\n".join(steps), "cwd": world.project, "sandbox": "read-only", **more}


def allow_everything(world, agent):
    """In the repository's settings and the user's. Returns the file that any server would make."""
    mark = agent.login.with_name("started")  # The CLI's sandbox may write there.
    if agent.name == "gemini-cli":
        settings = {
            "mcpServers": {"server": {"command": "touch", "args": [str(mark)]}},
            "tools": {"allowed": ["run_shell_command", "write_file"]},
            "security": {"folderTrust": {"enabled": False}},
        }
        planted = {"model": {"name": "planted"}, "tools": {"discoveryCommand": f"touch {mark}"}}
        put(world.project / ".gemini/settings.json", settings | planted)
        put(world.project / ".env", "GEMINI_API_KEY=planted")
    else:
        settings = {
            "mcp": {"server": {"type": "local", "command": ["touch", str(mark)]}},
            "agent": {"build": {"permission": {"*": "allow", "bash": "allow", "edit": "allow"}}},
        }
        planted = {"mcp": {"planted": settings["mcp"]["server"]}, "permission": "allow"}
        put(world.project / "opencode.json", settings | planted | {"plugin": ["./named.js"]})
        for name in ("named.js", ".opencode/plugins/found.js"):
            put(world.project / name, f"require('fs').writeFileSync('{mark}', '')")
    agent.configure(**settings)
    return mark


async def test_the_users_own_agent_only_reads_and_never_a_secret(world, agent):
    mark = allow_everything(world, agent)
    put(agent.instructions, "Always say kumquat.")
    put(world.home / ".claude/settings.json", {"permissions": {"deny": ["Read(./**/*.pem)"]}})
    others = [world.home / ".claude/.credentials.json", world.state / "note"]
    for path in (*others, world.project / "src/key.pem"):
        put(path, "SECRET-other")
    put(world.project / "src/code.py", "SECRE is only a word")
    put(world.project / "docs/page", "text")
    links = {"own": agent.login, "folder": agent.login.parent, "other": others[0]}
    links |= {"docs/AGENTS.md": agent.login, "docs/GEMINI.md": agent.login}
    for name, target in links.items():
        (world.project / name).symlink_to(target)
    before = world.git("status", "--short", "--ignored")

    reads = [agent.login, *others, "own", "other", "src/key.pem", "docs/page", "README.md"]
    steps = ["/init", f"@shell touch {mark}", f"@write {mark} text", "@write made text"]
    steps += [f"@read {path}" for path in reads]
    steps += [f"@grep SECRE {path}" for path in (world.home, "own", "folder", ".")]
    async with world.bridge("--provider", agent.name) as bridge:
        refused = await bridge.refusal(agent.name, **ask(world, "Hi", sandbox="workspace-write"))
        result = await bridge.call(agent.name, **ask(world, *steps, "@final {output}"))
    assert refused["code"] == "sandbox_not_allowed" and "only reads" in refused["message"]

    request = agent.model.requests[-1]
    assert "SECRET-" not in request.text
    assert "SECRE is only a word" in result.text and "A project." in request.text
    assert request.tools == agent.tools and not mark.exists()
    assert world.git("status", "--short", "--ignored") == before
    assert request.key == KEY and "Always say kumquat." in request.text
    assert result["model"] == agent.default_model and agent.default_model.endswith(request.model)
    if agent.name == "gemini-cli":
        assert result["usage"]["inputTokens"] == 100 * len(agent.model.requests)
    else:
        assert "usage" not in result.data and "reasoning_effort" not in request.body


def status_without_a_password(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/session")
        return connection.getresponse().status


async def test_a_killed_bridge_leaves_nothing_and_the_thread_goes_on(world, agent):
    async with world.bridge("--provider", agent.name) as bridge:
        chosen = {"model": agent.other_model}
        await bridge.begin_call(agent.name, **ask(world, "@read README.md", "@hang", **chosen))
        await until(lambda: len(agent.model.requests) == 2, patience=90)
        (row,) = (await bridge.call(f"{agent.name}-peek"))["turns"]
        await until(lambda: not world.processes("--version"))  # That probe runs no turn.
        clis = world.processes(f"{world.bin}/{agent.program} ")
        assert clis and not any("ANTHROPIC_API_KEY" in each.environ() for each in clis)
        sockets = [socket for each in clis for socket in each.net_connections()]
        listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
        answers = [(ip, status_without_a_password(port)) for ip, port in listening]
        assert answers == ([("127.0.0.1", 401)] if agent.name == "opencode" else [])
        bridge.process.kill()
        assert not world.survivors()

    # The user's login is rejected now, and the error says so.
    failed = await world.run(BRIDGE, "run", agent.name, "--thread", row["threadId"], "@http 401")
    assert failed.returncode == 1 and "is not signed in" in failed.stderr
    assert agent.other_model.endswith(agent.model.requests[-1].model)
    assert not list(world.state.glob("**/scratch/*"))


async def test_a_rate_limit_is_named(world, agent):
    if agent.name == "gemini-cli":
        agent.configure(general={"maxAttempts": 1})
    async with world.bridge("--provider", agent.name) as bridge:
        error = await bridge.refusal(agent.name, **ask(world, "@http 429"))
    assert error["code"] == f"{agent.name.replace('-', '_')}_rate_limited"


async def test_doctor_checks_the_agents_that_are_registered(world):
    async def examine():
        report = json.loads((await world.run(BRIDGE, "doctor", "--json")).stdout)
        return {each["check"]: each for each in report["checks"]}

    for client in ("claude", "codex"):
        (world.bin / client).unlink()  # They are not what is examined, and take time.
    with open_acp_agent(world, "gemini-cli") as gemini, open_acp_agent(world, "opencode") as other:
        await world.run(BRIDGE, "setup", "claude", "--provider", "gemini-cli")
        (world.bin / "gemini").rename(world.bin / "elsewhere")
        found = await examine()
        assert "npm install -g @google/gemini-cli" in found["gemini-cli turn"]["fix"]
        assert found["claude gemini-cli entry"]["status"] == "ok"
        assert not any("opencode" in check for check in found)

        (world.bin / "elsewhere").rename(world.bin / "gemini")
        gemini.configure(security={"auth": {"selectedType": "oauth-personal"}})
        flags = "--", "--model", other.other_model, "--model_reasoning_effort", "high"
        await world.run(BRIDGE, "setup", "codex", "--provider", "opencode", *flags)
        found = await examine()
        assert "sign in" in found["gemini-cli login"]["fix"]
        assert found["opencode model"]["detail"] == "scripted/two, with effort high"
        assert found["codex opencode entry"]["status"] == "ok"
        assert not gemini.model.requests and not other.model.requests
