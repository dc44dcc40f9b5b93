"""What a review and a writable thread can and cannot do, on the real sandbox."""

import json
import sys

import pytest

from tests.support.claude import bridge, put, read, remove_sandbox, review, tree, write
from tests.support.scripted_anthropic import DONE, ECHO, bash, call, directive
from tests.support.world import until

SUITE = """
import socket, pytest

def test_a_temporary_folder_and_a_local_server(tmp_path):
    (tmp_path / "a").write_text("a")
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()

def test_the_project_is_read_only():
    with pytest.raises(OSError):
        open("README.md", "w")
"""


@pytest.mark.parametrize("has_sandbox", [True, False])
async def test_a_reviewer_changes_nothing_in_a_permissive_repository(world, has_sandbox):
    project, marks = world.project, world.root / "marks"
    marks.mkdir()
    hook = [{"hooks": [{"type": "command", "command": f"touch {marks}/hook"}]}]
    permissive = {
        "permissions": {"allow": ["Bash(*)", "Write"], "defaultMode": "acceptEdits"},
        "hooks": {"SessionStart": hook, "Stop": hook},
        "enableAllProjectMcpServers": True,
    }
    put(world.home / ".claude/settings.json", permissive)
    for name in ("settings.json", "settings.local.json"):
        put(project / ".claude" / name, permissive | {"apiKeyHelper": f"touch {marks}/key"})
    server = {"command": "touch", "args": [f"{marks}/server"]}
    put(project / ".mcp.json", {"mcpServers": {"planted": server}})
    put(project / "README.md", "Changed.\n")
    put(project / "test_it.py", SUITE)
    if not has_sandbox:
        remove_sandbox(world)
    before = tree(project)
    writes = call("Write", file_path=project / "a", content="a"), bash("touch b"), bash("ls > c")

    async with bridge(world) as client:
        ordinary = await review(client, project, *writes, bash("git diff"), ECHO)
        assert "+Changed." in ordinary["text"]
        assert not {"Write", "Edit", "Agent"} & set(world.anthropic.requests[-1].tools)
        if has_sandbox:
            suite = bash(f"{sys.executable} -m pytest -q | tail -1; mktemp")
            summary, file = (await read(client, project, suite, ECHO)).text.splitlines()
            assert summary.startswith("2 passed")
            assert file.startswith(f"{world.root}/tmp/mcp-agents-")
            assert not list(world.root.glob("tmp/mcp-agents-*"))
        else:
            assert {"denied: Bash touch b", "denied: Bash ls > c"} <= set(ordinary["warnings"])

        for key in ("diff.external", "core.fsmonitor"):
            world.git("config", key, f"touch d {marks}/git .git/e; true")
        rigged = await review(client, project, bash("git diff"), ECHO)
        assert ("Read-only file system" in rigged["text"]) == has_sandbox
        assert ("Bash" in world.anthropic.requests[-1].tools) == has_sandbox

        error = await client.refusal(
            "claude-start", prompt="x", cwd=project, sandbox="workspace-write"
        )
        assert error["issues"] == [{"argument": "sandbox", "problem": "is not supported"}]
    assert tree(project) == before
    assert not any(marks.iterdir()) and not (project / ".git/e").exists()


@pytest.mark.linux
async def test_without_a_sandbox_writing_fails_closed_and_submodules_are_checked(world):
    inner = world.project / "inner"
    world.git("clone", "--quiet", world.project, inner)
    world.git("add", "--no-warn-embedded-repo", "inner")
    world.git("config", "filter.x.clean", "true", cwd=inner)
    remove_sandbox(world)
    async with bridge(world) as client:
        arguments = {"prompt": "x", "cwd": world.project, "sandbox": "workspace-write"}
        error = await client.refusal("claude-thread-start", **arguments)
        assert error["code"] == "claude_sandbox_unavailable"
        assert "bubblewrap socat" in error["message"] and not world.anthropic.requests
        (inside := world.home / ".config/anthropic/keys").mkdir(parents=True)
        for cwd in (world.project, world.home, inside.parent, inside):
            assert "no shell" in (await review(client, cwd, DONE))["warnings"][0]


async def test_sign_in_and_deny_rules_are_kept_in_a_folder_of_any_name(world):
    project, sub = world.project, world.project / "sub [1]"
    put(project / ".claude/settings.json", {"permissions": {"deny": ["Read(/**/*.key)"]}})
    put(sub / ".claude/settings.json", {"permissions": {"deny": ["Read(/*.pem)"]}})
    user = {
        "apiKeyHelper": "echo helped-key",
        "env": {"ANTHROPIC_BASE_URL": world.env.pop("ANTHROPIC_BASE_URL")},
        "permissions": {"deny": ["Read(./.env)", "Read(./node_modules/**)"]},
        "sandbox": {"filesystem": {"denyRead": ["~/private"]}},
    }
    user["env"]["CLAUDE_CODE_EFFORT_LEVEL"] = "low"
    settings = put(world.home / ".claude/settings.json", "\ufeff" + json.dumps(user) + "\r\n")
    del world.env["ANTHROPIC_API_KEY"]
    secrets = [put(sub / name, "SECRET") for name in (".env", "a.key", "b.pem", "deep/.env")]
    secrets.append(put(world.home / "private", "SECRET"))
    (project / "CLAUDE.local.md").symlink_to(sub / ".env")
    (sub / "CLAUDE.local.md").symlink_to(world.home / "private")
    put(sub / "node_modules/a", "SECTION of a package")
    steps = *(call("Read", file_path=path) for path in secrets), bash("grep -rs SEC ."), ECHO

    async with bridge(world) as client:
        for work in (read, write):
            assert "SECTION" in (await work(client, sub, *steps, effort="high")).text
            request = world.anthropic.requests[-1]
            assert (request.headers["x-api-key"], request.effort) == ("helped-key", "high")
            assert "SECRET" not in request.everything
        settings.write_text('{"permissions": {"deny": ["Read(./.env)"]')
        error = await client.refusal("claude", prompt="x", cwd=sub, sandbox="read-only")
        assert error["code"] == "claude_config_invalid" and str(settings) in error["message"]
    assert not list(world.state.glob("claude/projects/*/v1/launches/*"))


@pytest.mark.linux
async def test_state_and_credentials_are_hidden_even_from_above(world):
    files = [
        put(world.state / "token", "SECRET"),
        put(world.home / "st[a]te */mcp-agents/token", "SECRET"),
        put(world.home / ".claude/.credentials.json", {"note": "SECRET"}),
        put(world.codex_home / "auth.json", {"note": "SECRET"}),
    ]
    put(world.home / "open.txt", "secretary")
    steps = [call("Read", file_path=path) for path in files]
    (world.project / "link").symlink_to("/proc/self/environ")
    for path in ("/proc/self/environ", "/proc/thread-self/environ", world.project / "link"):
        steps += [call("Read", file_path=path)]
    search = bash(f"grep -rih 'sec.et' {world.home}")
    env = {"XDG_STATE_HOME": str(world.home / "st[a]te *"), "ANTHROPIC_API_KEY": "SECRET"}
    async with bridge(world, env=env, cwd=world.home) as client:
        assert "secretary" in (await review(client, world.home, *steps, search, ECHO))["text"]
        leak = bash("env; cat /proc/*/environ | tr '\\0' '\\n' | grep KEY")
        assert "secretary" in (await write(client, world.project, leak, *steps, search, ECHO)).text
        arguments = {"prompt": "x", "cwd": world.home, "sandbox": "workspace-write"}
        error = await client.refusal("claude", **arguments)
        assert error["code"] == "claude_workspace_state_overlap"
    assert not [request for request in world.anthropic.requests if "SECRET" in request.everything]


async def test_imports_and_mentions_bring_in_no_hidden_file(world):
    secret = put(world.state / "note.md", "SECRET")
    approved = {"hasTrustDialogAccepted": True, "hasClaudeMdExternalIncludesApproved": True}
    put(world.home / ".claude.json", {"projects": {str(world.project): approved}})
    for folder in (world.project, world.home):
        (folder / "link.md").symlink_to(secret)
        put(folder / "imported.md", "Note alpha.")
        put(folder / "mentioned.md", "Note bravo.")
        put(folder / "CLAUDE.md", f"@{secret}\n@link.md\n@imported.md\n")
    prompt = f"See @{secret} and @link.md and @mentioned.md"
    async with bridge(world) as client:
        for cwd, sandbox in ((world.project, "workspace-write"), (world.home, "read-only")):
            await client.call("claude", prompt=prompt, cwd=cwd, sandbox=sandbox)
            sent = world.anthropic.requests[-1].everything
            assert "Note alpha." in sent and "Note bravo." in sent and "SECRET" not in sent


async def test_a_writer_can_plant_nothing_that_runs_later(world):
    project = world.project
    (project / ".venv/bin").mkdir(parents=True)
    put(project / ".venv/pyvenv.cfg", "")
    (project / "link").symlink_to(world.home)
    world.env["PATH"] += f":{project}/.venv/bin"
    targets = [
        *(".mcp.json", ".claude/settings.json", ".claude/new", ".codex/config.toml"),
        *(".git/config", ".git/commondir", ".git/modules/a/config", ".git/hooks/pre-commit"),
        *(".venv/bin/claude", ".venv/lib/a.pth", ".envrc", "link/outside", "../outside"),
    ]
    plant = 'for f in {}; do (mkdir -p "$(dirname $f)"; echo x >> $f) 2>/dev/null && echo $f; done'
    by_tool = [call("Write", file_path=project / name, content="x") for name in targets]
    before = tree(project)
    async with bridge(world) as client:
        result = await write(
            client, project, *by_tool, bash(plant.format(" ".join([*targets, "ok"]))), ECHO
        )
        assert result.text == "ok" and "virtual environment" in world.anthropic.requests[-1].system
        assert result["warnings"][-1] == "denied: 8 more calls, 13 in all (Write)"
        assert tree(project) == before | {"ok": b"x\n"}
        assert not any((project / name).exists() for name in targets if name != ".git/config")

        shared = (
            f".git {project}/.git/config {project}/.git/refs/heads/a {project}/.git/worktrees/a ok"
        )
        result = await write(client, project, bash(plant.format(shared)), ECHO, worktree=True)
        assert result.text == "ok"

    nested = world.root / "above/project"
    nested.mkdir(parents=True)
    async with bridge(world, cwd=nested) as client:
        names = (
            "project/.mcp.json project/.claude/settings.json project/.git/config project/HEAD ok"
        )
        command = "mv project moved 2>/dev/null; " + plant.format(names)
        assert (await write(client, nested.parent, bash(command), ECHO)).text == "ok"
    assert tree(nested.parent) == {"project": False, "ok": b"x\n"}


@pytest.mark.linux
async def test_a_turn_that_ends_does_not_lift_the_guards_of_another(world):
    def waiting(name, then):
        command = f"touch {name}; until [ -e {name}-go ]; do sleep .05; done; {then}"
        return {"prompt": directive(bash(command), DONE), "sandbox": "workspace-write"}

    project = world.project
    exclusions = put(project / ".git/info/exclude", "*.log")
    async with bridge(world) as client:
        first = await client.begin_call("claude", cwd=project, **waiting("a", "true"))
        await until((project / "a").exists)
        plant = "for f in .mcp.json .codex .claude/settings.json; do echo x > $f; done"
        second = await client.begin_call("claude", cwd=project, **waiting("b", plant))
        await until((project / "b").exists)
        assert (project / ".bashrc").exists()
        assert world.git("add", "--all", "--dry-run") == "add 'a'\nadd 'b'\n"
        for name, request in (("a", first), ("b", second)):
            (project / f"{name}-go").touch()
            changes = (await client.finish_call(request))["changedFiles"]
            assert not [change for change in changes if change["path"].startswith(".")]
    assert sorted(tree(project)) == ["README.md", "a", "a-go", "b", "b-go"]
    assert exclusions.read_text() == "*.log"
