"""The kernel's sandbox, with the real bubblewrap and a shell."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import trio

from mcp_agents.agents.os_sandbox import hold_in_place, open_sandbox
from mcp_agents.agents.terms import Denial, Terms
from mcp_agents.errors import ToolError


@pytest.fixture
def top(tmp_path):
    (tmp_path / "[my] project").mkdir()
    return tmp_path.resolve() / "[my] project"


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"<{name}>")


async def run(top, script, writable=(), network=False, **terms):
    terms = Terms(sandbox="workspace-write", cwd=top, top=top, project=top, **terms)
    argv = ["/bin/sh", "-c", script]
    opened = open_sandbox(argv, terms, writable=writable, network=network, unavailable="no_sandbox")
    async with opened as command:
        done = await trio.run_process(command, cwd=top, capture_stdout=True, check=False)
    return done.stdout.decode()


async def test_hidden_and_denied_files_cannot_be_read_by_any_name(top):
    fill(top, "open", "a/b/.env", "keys/1.pem", "keys/1.txt", "private/x", "../state/token")
    fill(top, "../state/scratch/mine", "../shared")
    (top / "link").symlink_to("../state/token")
    (top / ".env").symlink_to("../shared")
    denials = [Denial("/", "**/.env"), Denial(str(top), "k*/*.pem"), Denial(str(top), "private/**")]
    seen = await run(
        top,
        "grep -Roh '<.*>' .. | sort -u",
        [top.parent / "state/scratch"],
        hidden=[top.parent / "state"],
        denials=[*denials, Denial(str(top), "absent")],
    )
    assert seen.split() == ["<../state/scratch/mine>", "<keys/1.txt>", "<open>"]


async def test_only_writable_folders_change_and_no_guarded_name_in_them(top):
    fill(top, ".mcp.json", ".venv/bin/python", "real/settings")
    (top / ".claude").symlink_to("real")
    script = """
        for name in new ../outside .mcp.json .envrc .venv/bin/git .venv/cfg .claude/settings; do
            echo changed > $name && echo $name
        done
        mkdir -p .vscode; echo changed > .vscode/tasks.json && echo tasks
        mv .venv moved && echo moved
        rm .claude; mkdir .claude
    """
    guarded = [".mcp.json", ".envrc", ".venv/bin", ".vscode/tasks.json", ".claude"]
    assert (await run(top, script, [top], guarded_names=guarded)).split() == ["new", ".venv/cfg"]
    (aside,) = top.glob(".claude.replaced-*")
    left = {path.name for path in top.iterdir()}
    assert left == {".claude", aside.name, ".mcp.json", ".venv", "new", "real"}
    assert (top / ".claude/settings").read_text() == "<real/settings>"


def test_an_edit_that_took_the_place_of_a_guarded_link_is_not_lost(top):
    fill(top, "shared")
    (link := top / ".envrc").symlink_to("shared")
    with ExitStack() as cleanup:
        hold_in_place(link, top, cleanup)
        link.unlink()  # `sed -i` saves like this.
        link.write_text("edited")
    assert link.read_text() == "<shared>"
    assert [file.read_text() for file in top.glob(".envrc.replaced-*")] == ["edited"]


def test_a_placeholder_goes_with_its_last_user_and_the_users_own_folder_stays(top):
    (top / ".codex").mkdir()
    (top / ".stale").mkdir(mode=0o1755)  # as a killed bridge leaves it
    first, second = ExitStack(), ExitStack()
    for cleanup in (first, second):
        for name in (".codex", ".stale", ".git/HEAD"):
            hold_in_place(top / name, top, cleanup)
    first.close()
    assert {path.name for path in top.rglob("*")} == {".codex", ".stale", ".git"}
    second.close()
    assert [path.name for path in top.iterdir()] == [".codex"]


def test_a_placeholder_that_must_be_a_file_is_kept_from_git_meanwhile(top):
    def status():
        return subprocess.check_output(["git", "status", "--short"], cwd=top, text=True)

    subprocess.run(["git", "init", "--quiet", top], check=True)
    with ExitStack() as cleanup:
        for name in ("opencode.json", "opencode.json", "opencode.jsonc"):
            assert hold_in_place(top / name, top, cleanup).is_file()
        assert status() == ""
        (top / "opencode.jsonc").unlink()
        (top / "opencode.jsonc").write_text("{}")  # The user makes a real one.
    assert status() == "?? opencode.jsonc\n" and not (top / "opencode.json").exists()


@pytest.mark.parametrize("network", [True, False])
async def test_the_network_switch(top, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        script = f'{sys.executable} -c "{connect}" && echo reached || echo refused'
        assert await run(top, script, network=network) == ("reached\n" if network else "refused\n")


@pytest.mark.linux
async def test_without_a_sandbox_nothing_runs(top, monkeypatch):
    monkeypatch.setattr("mcp_agents.children.trusted_path", lambda *_: [str(top)])
    with pytest.raises(ToolError, match=r"bwrap is not on .* install bubblewrap"):
        await run(top, "true")
    (top / "bwrap").write_text("#!/bin/sh\necho No permissions to create a namespace >&2; exit 1")
    (top / "bwrap").chmod(0o755)
    with pytest.raises(ToolError, match="No permissions to create") as raised:
        await run(top, "true")
    assert raised.value.code == "no_sandbox"
