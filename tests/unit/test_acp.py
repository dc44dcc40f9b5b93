"""What the ACP driver decides without a CLI: answers, the user's rules, and what may be read."""

import os
import tomllib

import msgspec
import pytest

from mcp_agents.agents.acp import gemini, opencode, turn, user
from mcp_agents.agents.api import Choice
from mcp_agents.agents.events import Remark, Retrying
from mcp_agents.agents.images import read_image
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import InvalidArguments, ToolError
from tests.support.claude import put


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    (tmp_path / "project").mkdir()
    return tmp_path


def terms_in(cwd, top=None, **terms):
    return Terms(sandbox="read-only", cwd=cwd, top=top or cwd, project=cwd, **terms)


def chunk(text, kind="message", **more):
    return {"sessionUpdate": f"agent_{kind}_chunk", "content": {"text": text}, **more}


def test_the_answer_is_the_last_whole_text_after_the_last_tool_call():
    updates = [
        chunk("I will "),
        chunk("look."),
        {"sessionUpdate": "tool_call", "toolCallId": "1", "content": []},
        chunk("private reasoning", "thought"),
        chunk("A broken"),
        chunk("[Retry 1/10] overloaded. Retrying in 6s...", "thought"),
        chunk("The ", _meta={"reset": True}),
        {"sessionUpdate": "something_new"},
        chunk("answer."),
    ]
    state = turn.Turn()
    events = [e for each in updates for e in state.advance(msgspec.convert(each, turn.Update))]
    assert state.text == "The answer."
    assert [e for e in events if isinstance(e, Remark | Retrying)] == [
        Remark("I will look."),
        Retrying("overloaded"),
    ]
    assert "private" not in str(events)


@pytest.mark.parametrize(
    ("pattern", "denied", "allowed"),
    [
        ("*.env", ["project/.env", "project/a/b/x.env"], ["project/env", ".env"]),
        ("keys/*", ["project/keys/a/b"], ["project/a/keys/b"]),
        ("*/keys/*.pem", ["project/a/b/keys/c/d.pem"], ["project/a/keys/d.txt"]),
        ("prod*.yml", ["project/prod1.yml", "project/prod/a/b.yml"], ["project/dev.yml"]),
        ("[x].txt", ["project/[x].txt"], ["project/x.txt"]),
        ("~/.ssh/**", [".ssh/id"], ["project/.ssh/id"]),
        ("*", [], ["project/a"]),
    ],
)
def test_opencodes_read_denials_bind_every_agent(home, pattern, denied, allowed):
    text = f'\ufeff{{ // "mine"\r\n"permission": {{"read": {{"{pattern}": "deny",}}, /* */ }}}}'
    put(home / ".config/opencode/opencode.jsonc", text)
    denials = user.opencode_restrictions([home / "project"]).denials
    covered = [name for name in denied + allowed if any(d.covers(home / name) for d in denials)]
    assert covered == denied


def test_a_broken_file_stops_other_agents_only_if_it_may_deny_something(home):
    put(home / "project/opencode.json", '{"model": ')
    assert user.opencode_restrictions([home / "project"]).denials == []
    put(home / "project/opencode.json", '{"permission": {"read": {"*.key": "deny"')
    with pytest.raises(ToolError, match=r"project/opencode\.json is not JSON"):
        user.opencode_restrictions([home / "project"])


def test_opencode_gets_the_users_rules_for_reading_and_none_for_the_rest():
    rules = {"bash": "allow", "read": {"*.env": "allow", "a/*": "ask"}, "gl*": "deny"}
    settings = {"permission": rules, "agent": {"build": {"tools": {"skill": False}}}}
    permission = opencode.permission_rules(settings)
    assert list(permission.pop("read**").items())[-2:] == [("*.env", "ask"), ("a/*", "deny")]
    assert permission == {
        "**": "deny",
        "grep**": {"*": "ask"},
        "glob**": {"*": "deny"},
        "skill**": {"*": "deny"},
    }


def test_opencode_never_picks_a_model_and_keeps_only_its_providers_variables(home):
    terms = terms_in(home / "project")
    with pytest.raises(ToolError, match="opencode has no model"):
        opencode.prepare(terms, Choice(), home)
    recent = [{"providerID": "anthropic", "modelID": "m"}]
    put(home / ".local/state/opencode/model.json", {"recent": recent})
    put(home / ".config/opencode/opencode.json", {"username": "{env:NAMED}"})
    os.environ.update(ANTHROPIC_API_KEY="a", OPENAI_API_KEY="b")
    prepared = opencode.prepare(terms, Choice(), home)
    assert prepared.options["model"] == "anthropic/m"
    assert prepared.own_variables == ["ANTHROPIC_API_KEY", "NAMED"]


@pytest.mark.linux
def test_opencode_reads_only_in_the_checkout_even_if_that_is_home(home):
    login = home / ".local/share/opencode"
    put(login / "auth.json", "secret")
    put(home / "notes", "text")
    (home / "project/link").symlink_to(login)
    (home / "project/out").symlink_to("/proc/self")
    (home / "project/ours").symlink_to(f"/proc/self/root{home}/notes")
    (home / "project/loop").symlink_to("loop")
    terms = terms_in(home / "project", home, hidden=[login])

    def allows(kind, path):
        arguments = {"filePath": path} if kind == "read" else {"path": path}
        return opencode.may_run(terms, [login], turn.Update(kind=kind, raw_input=arguments))

    assert allows("read", "../notes") and allows("read", "absent") and allows("search", None)
    assert allows("search", "loop/a")
    for path in ("link/auth.json", "link/../opencode/auth.json", "out/environ", "ours", "a\0", 7):
        assert not allows("read", path)
    for path in ("link", "..", "../notes", "../.local", "out"):
        assert not allows("search", path)


def test_opencode_sees_no_settings_above_cwd_but_the_users_own(home):
    (cwd := home / "project/src").mkdir()
    hidden = opencode.prepare(terms_in(cwd), Choice(model="a/b"), home).hidden
    assert {cwd / ".opencode", cwd.parent / "opencode.jsonc"} < set(hidden)
    assert home / ".opencode" not in hidden
    (cwd / ".opencode").symlink_to("elsewhere")
    with pytest.raises(ToolError, match="is a link"):
        opencode.prepare(terms_in(cwd), Choice(model="a/b"), home)


def test_gemini_gets_the_users_rules_for_reading_in_order_and_none_for_the_rest(home):
    rules = """
        rule = [
            {toolName = "read_file", argsPattern = "public", decision = "allow", priority = 900},
            {toolName = "run_shell_command", decision = "allow", priority = 999},
            {toolName = "*", mcpName = "*", decision = "deny", priority = 999},
            {toolName = ["read_file", "replace"], decision = "deny", priority = 5},
        ]"""
    put(home / ".gemini/policies/mine.toml", rules)
    put(home / ".gemini/settings.json", {"tools": {"exclude": ["glob"]}})
    gemini.prepare(terms_in(home / "project"), Choice(), home)
    assert tomllib.loads((home / "policy.toml").read_text())["rule"][2:] == [
        {"toolName": ["read_file"], "decision": "deny", "priority": 2},
        {"toolName": ["read_file"], "argsPattern": "public", "decision": "allow", "priority": 3},
        {"toolName": ["glob"], "decision": "deny", "priority": 4},
    ]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"hooks": {"BeforeTool": [{"matcher": "read_.*"}]}}, "would skip your BeforeTool hook"),
        ({"context": {"includeDirectories": ["~"]}}, "could read its login in ~"),
    ],
)
def test_gemini_is_refused_where_a_restriction_would_not_hold(home, settings, reason):
    terms = terms_in(home / "project", home, hidden=[home / ".gemini"])
    put(home / ".gemini/settings.json", {"hooks": {"BeforeTool": [{"matcher": "write_file"}]}})
    assert "--include-directories" not in gemini.prepare(terms, Choice(), home).arguments
    put(home / ".gemini/settings.json", settings)
    with pytest.raises(ToolError, match=reason):
        gemini.prepare(terms, Choice(), home)


def test_an_image_is_known_by_its_content(tmp_path):
    (file := tmp_path / "photo.png").write_bytes(b"\xff\xd8\xff")
    assert read_image(str(file)) == ("image/jpeg", "/9j/")
    os.truncate(file, 21 << 20)
    put(tmp_path / "notes.png", "text")
    for name in ("photo.png", "notes.png", "absent.png"):
        with pytest.raises(InvalidArguments):
            read_image(str(tmp_path / name))
