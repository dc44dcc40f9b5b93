"""`setup` on config files as people save them."""

import json
import os
import tomllib

import psutil
import pytest
import tomlkit

from mcp_agents.commands import auth_headers, clients, setup
from mcp_agents.flags import UsageError

PROGRAM = "/opt/my tools/é/mcp-agents"
TOML = """\
# My settings
model = "gpt-5.5"  # cheap

[mcp_servers.docs]
command = "docs"
env = { KEY = "s3cret" }

# Where I work
[projects."/a b"]
trust_level = "trusted"
"""
DOCS = {"command": "docs", "args": ["}", "é\ud83d"], "env": {"KEY": "s3cret"}}
JSON = json.dumps({"z": 1.5, "mcpServers": {"docs": DOCS}}, indent=4).replace("\\u00e9", "é") + "\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin")})
    monkeypatch.setattr("sys.argv", [PROGRAM])
    for folder in (".codex", "project", "bin"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path


def config(home, client):
    return home / (".codex/config.toml" if client == "codex" else ".claude.json")


def entry(home, client):
    text = config(home, client).read_text("utf-8-sig", "replace")
    if client == "codex":
        return tomlkit.parse(text).unwrap()["mcp_servers"]["claude-code"]
    return json.loads(text)["mcpServers"]["codex"]


def files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def test_from_nothing_and_back(home, capsys):
    with pytest.raises(UsageError, match="neither claude nor codex"):
        setup.main([])
    for name in ("claude", "codex"):
        (home / "bin" / name).touch(0o755)
    os.environ.update(ANTHROPIC_MODEL="s3cret", AWS_SECRET_ACCESS_KEY="s3cret")
    before = files(home)
    setup.main(["--dry-run"])
    assert files(home) == before and ".tool_timeout_sec = 7500" in capsys.readouterr().out

    setup.main([])
    assert entry(home, "claude") == {
        "type": "stdio",
        "command": PROGRAM,
        "args": ["--provider", "codex"],
        "timeout": 7_500_000,
    }
    allowed = json.loads((home / ".claude/settings.json").read_text())["permissions"]["allow"]
    assert "mcp__codex__codex-wait" in allowed
    assert not {"mcp__codex__codex", "mcp__codex__codex-start"} & set(allowed)
    codex = entry(home, "codex")
    assert (codex["command"], codex["args"]) == (PROGRAM, ["--provider", "claude"])
    assert {"ANTHROPIC_API_KEY", "ANTHROPIC_MODEL", "XDG_STATE_HOME"} <= set(codex["env_vars"])
    assert "AWS_SECRET_ACCESS_KEY" not in codex["env_vars"]
    suffixes = "status result wait jobs commentary peek thread-list thread-read diff"
    reading = ("ping", *(f"claude-{suffix}" for suffix in suffixes.split()))
    assert codex["tools"] == {name: {"approval_mode": "approve"} for name in reading}
    assert b"s3cret" not in b"".join(files(home).values())
    assert config(home, "codex").stat().st_mode & 0o777 == 0o600

    setup.main(["--scope", "project"])
    made = {str(path.relative_to(home / "project")) for path in files(home / "project")}
    configs = {name for name in made if not name.endswith("SKILL.md")}
    assert configs == {".mcp.json", ".claude/settings.json", ".codex/config.toml"}
    setup.main(["--remove"])
    setup.main(["--remove", "--scope", "project"])
    assert files(home) == before


@pytest.mark.parametrize(
    ("client", "saved"),
    [
        *(
            (client, save(text))
            for client, text in (("codex", TOML), ("claude", JSON))
            for save in (
                lambda text: text.encode(),
                lambda text: text.replace("\n", "\r\n").encode(),
                lambda text: text.encode("utf-8-sig"),
            )
        ),
        ("claude", JSON.encode("latin-1")),
        ("claude", JSON.replace("    ", "\t").encode()),
        ("claude", b'{"mcpServers":{"docs":{"command":"s3cret"}}}'),
        ("claude", b'{\n  "userID": "x"\n}'),
        ("codex", b"# only a comment\n"),
        ("codex", b'mcp_servers = { docs = { command = "docs" } }\n'),
        ("codex", b'mcp_servers.docs.command = "docs"\n\n[tui]\na = 1\n'),
        ("codex", b'[mcp_servers]\ndocs = {\n  command = "docs",\n}\n'),
        ("codex", b'[mcp_servers.a]\nurl = "u"\n[tui]\na = 1\n[mcp_servers.b]\nurl = "u"\n'),
    ],
)
def test_all_else_in_the_file_is_kept(home, capsys, client, saved):
    real = home / "dotfile"
    real.write_bytes(saved)
    real.chmod(0o664)
    config(home, client).symlink_to(real)
    setup.main([client])
    assert entry(home, client)["command"] == PROGRAM
    assert "s3cret" not in capsys.readouterr().out
    assert config(home, client).is_symlink() and real.stat().st_mode & 0o777 == 0o664
    assert real.read_bytes().count(b"\r\n") in (0, real.read_bytes().count(b"\n"))

    once, inode = files(home), real.stat().st_ino
    setup.main([client])
    assert (files(home), real.stat().st_ino) == (once, inode)
    assert capsys.readouterr().out.startswith("Nothing to change")
    setup.main([client, "--http"])
    assert "command" not in entry(home, client)
    setup.main([client])
    assert "command" not in entry(home, client)
    setup.main([client, "--stdio"])
    assert "url" not in entry(home, client)
    setup.main([client, "--remove"])
    assert "s3cret" not in capsys.readouterr().out
    assert real.read_bytes().replace(b" ", b"") == saved.replace(b" ", b"")
    assert saved.startswith(b"mcp_servers =") or real.read_bytes() == saved


def test_an_existing_entry_is_brought_up_to_date(home, capsys):
    config(home, "codex").write_text("""\
[mcp_servers.claude-code]
command = "npx"  # for now
args = ["-y", "mcp-agents@latest", "--provider", "claude", "--timeout=9000"]
tool_timeout_sec = 960
required = true
env = { KEY = "s3cret" }
env_vars = [
  "MINE",  # needed
]
tools.claude-wait.approval_mode = "prompt"

# The docs server
[mcp_servers.docs]
command = "docs"
""")
    setup.main(["codex"])
    text, new = config(home, "codex").read_text(), entry(home, "codex")
    assert new["args"] == ["--provider", "claude", "--timeout=9000"]
    assert (new["tool_timeout_sec"], new["required"], new["env_vars"][0]) == (9300, True, "MINE")
    assert new["tools"]["claude-wait"] == {"approval_mode": "prompt"}
    assert "# for now" in text and "# needed" in text
    docs = '# The docs server\n[mcp_servers.docs]\ncommand = "docs"\n'
    assert text.endswith(docs) and tomllib.loads(text)

    setup.main(["codex", "--http-port", "9100"])
    said = capsys.readouterr().out
    assert "--timeout=9000 --transport http --http-port 9100" in said
    assert "- mcp_servers.claude-code.env\n" in said and "s3cret" not in said
    setup.main(["codex"])
    new = entry(home, "codex")
    assert (new["url"], new["tool_timeout_sec"]) == ("http://127.0.0.1:9100/mcp", 9300)
    assert config(home, "codex").read_text().endswith(docs)
    setup.main(["codex", "--remove"])
    assert config(home, "codex").read_text() == docs


@pytest.mark.parametrize(
    ("client", "saved", "complaint"),
    [
        ("codex", b'key = "s3cret\n', "not valid UTF-8 TOML at line 1"),
        ("codex", b"# caf\xe9\n", "not valid UTF-8 TOML"),
        ("codex", b"mcp_servers = 3\n", "wrong kind of value for mcp_servers"),
        ("claude", b'{\n"key": "s3cret",\n}', "not valid UTF-8 JSON at line"),
        ("claude", JSON.encode("utf-16"), "not valid UTF-8 JSON"),
        ("claude", b'{"a": NaN}', "not valid UTF-8 JSON"),
        ("claude", b"[]", "does not hold an object"),
        ("claude", b'{"mcpServers": {"codex": {"command": "codex"}}}', "--force"),
    ],
)
def test_a_file_that_cannot_be_used_is_not_touched(home, client, saved, complaint):
    for name in ("claude", "codex"):
        (home / "bin" / name).touch(0o755)
    config(home, client).write_bytes(saved)
    before = files(home)
    for arguments in ([], ["--remove"]):
        with pytest.raises(UsageError, match=complaint) as raised:
            setup.main(arguments)
    assert files(home) == before and "s3cret" not in str(raised.value)
    if complaint == "--force":
        setup.main([client, "--force"])
        assert entry(home, client)["command"] == PROGRAM


def test_a_number_that_cannot_be_written_back_is_not_spoiled(home):
    config(home, "claude").write_text('{"big": 1e400}')
    with pytest.raises(UsageError, match="cannot keep"):
        setup.main(["claude"])
    assert config(home, "claude").read_text() == '{"big": 1e400}'


@pytest.mark.parametrize(
    ("command", "ours"),
    [
        ("/a/mcp-agents --provider codex", True),
        ("/a/python3.12 -P -m mcp_agents", True),
        ("node /a/mcp-agents/server.js", True),
        ("uvx --from ./x mcp-agents", True),
        ("pipx run mcp-agents==1.0", True),
        ("mise exec node@22 -- mcp-agents", True),
        ("mise x npm:mcp-agents@1 -- mcp-agents", True),
        ("npx server-filesystem /home/me/src/mcp-agents", False),
        ("npx server-filesystem mcp-agents", False),
        ("npx mcp-agents-other", False),
        ("uvx --with mcp-agents other", False),
        ("docker run ghcr.io/me/mcp-agents", False),
        ("/src/mcp-agents/other", False),
    ],
)
def test_whose_entry_it_is(command, ours):
    program, *args = command.split()
    assert clients.CLAUDE.is_ours({"command": program, "args": args}) == ours


def test_the_helper_never_takes_claudes_own_directory_for_the_project(home, monkeypatch):
    os.environ["CLAUDE_CODE_MCP_SERVER_URL"] = "set"
    monkeypatch.setattr(psutil.Process, "parents", lambda process: [process])  # a launcher
    assert auth_headers._client_directory() == str(home / "project")
    (home / ".claude").mkdir()
    monkeypatch.chdir(home / ".claude")
    with pytest.raises(UsageError, match="launcher"):
        auth_headers._client_directory()


def test_flags_after_the_dashes_go_to_each_entry_that_takes_them(home):
    for name in ("claude", "codex"):
        (home / "bin" / name).touch(0o755)
    setup.main(["claude", "--", "--max-sandbox=danger-full-access", "--goal", "--help me"])
    setup.main(["--", "--max-sandbox", "read-only", "--codex-shared-home", "--timeout", "9000"])
    limits = ["--max-sandbox", "read-only"]
    assert entry(home, "claude")["args"] == [
        *("--provider", "codex", "--goal", "--help me", *limits),
        *("--codex-shared-home", "--timeout", "9000"),
    ]
    assert entry(home, "codex")["args"] == ["--provider", "claude", *limits, "--timeout", "9000"]
    assert entry(home, "codex")["tool_timeout_sec"] == 9300

    before = files(home)
    for arguments, message in (
        ("-- --model x", "name the client"),
        ("codex -- --codex-shared-home", "not a flag of --provider claude"),
        ("-- --max-sandbox none", "must be one of"),
        ("-- --max-sandbx read-only", "did you mean --max-sandbox"),
        ("-- --provider gemini", "cannot follow --"),
    ):
        with pytest.raises(UsageError, match=message):
            setup.main(arguments.split())
    assert files(home) == before


def test_a_cloud_that_only_claudes_settings_switch_on_gets_its_variables(home):
    os.environ["AWS_PROFILE"] = "work"
    assert "AWS_PROFILE" not in clients.forwarded()
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    setup.main(["codex"])
    assert "AWS_PROFILE" in entry(home, "codex")["env_vars"]


def test_an_optional_agent_is_registered_only_when_asked_for(home, capsys):
    for name in ("claude", "codex", "gemini", "opencode"):
        (home / "bin" / name).touch(0o755)
    os.environ.update(GROQ_API_KEY="s3cret", MINE="s3cret", OPENCODE_CONFIG_CONTENT="{env:MINE}")
    before = files(home)
    setup.main([])
    usual = entry(home, "claude"), entry(home, "codex")
    assert clients.optional_entries("user") == []

    setup.main(["--provider", "opencode", "--", "--model", "groq/fast"])
    added = clients.optional_entries("user")
    assert [client.title for client in added] == ["claude opencode", "codex opencode"]
    in_claude, in_codex = (client.config("user").get(client.keys) for client in added)
    assert (
        in_claude["args"] == in_codex["args"] == ["--provider", "opencode", "--model", "groq/fast"]
    )
    assert {"GROQ_API_KEY", "MINE"} <= set(in_codex["env_vars"])
    assert "opencode-wait" in in_codex["tools"] and "opencode" not in in_codex["tools"]
    assert (entry(home, "claude"), entry(home, "codex")) == usual

    setup.main(["--remove"])
    assert "opencode stays registered" in capsys.readouterr().out
    setup.main(["--remove", "--provider", "opencode"])
    assert files(home) == before
