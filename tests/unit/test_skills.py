"""What the models are told names only what exists, and `setup` leaves the user's skills alone."""

import json
import os
import re

import pytest

from mcp_agents.commands import setup, skills
from mcp_agents.flags import UsageError
from mcp_agents.mcp import providers
from mcp_agents.mcp.front import Front
from mcp_agents.mcp.generate import CATALOGUED
from mcp_agents.settings import Settings

STARTS = {"codex": "codex-start", "claude": "claude-thread-start"}


def unknown_names(text, provider):
    """Each `quoted` word must be a tool, an argument or a value; `TOOL {a, b}` must be a call."""
    tools = providers.load(provider).by_name
    fields = [tool.schema["properties"] for tool in tools.values()]
    known = {*tools, *(name for each in fields for name in each)}
    known |= {value for each in fields for one in each.values() for value in one.get("enum", ())}
    other = "(?m)^- If you are Codex.*" if provider == "codex" else "(?m)^- If you are Claude.*"
    text = re.sub(other, "", text).replace("START", STARTS[provider]).replace("AGENT", provider)
    for name, listed in re.findall(r"`([^`{]+?)(?: \{(.*?)\})?`", text):
        if name not in known:
            yield name
        elif listed:
            given, schema = set(listed.split(", ")), tools[name].schema
            yield from given - schema["properties"].keys()
            yield from set(schema.get("required", ())) - given


@pytest.mark.parametrize("provider", STARTS)
def test_the_skills_name_only_tools_and_arguments_that_exist(provider):
    for name in skills.NAMES:
        text = skills.text_of(name)
        assert text.startswith(f"---\nname: {skills.PREFIX}{name}\ndescription: ")
        assert list(unknown_names(text, provider)) == []
    wrong = "`AGENT-merge`, `AGENT-diff {jobId, path}`, `AGENT-reply {prompt}`, `detached_`"
    assert list(unknown_names(wrong, provider)) == [
        *(f"{provider}-merge", "path", "threadId", "detached_")
    ]


@pytest.mark.parametrize("name", CATALOGUED)
def test_instructions_and_descriptions_name_only_tools_that_exist_and_are_short(name):
    provider = providers.load(name)
    listed = Front(Settings(provider=name)).answers["2026-07-28", "tools/list"]
    tool_name = rf"(?<![\w-]){provider.driver.name}[-_][a-z-]+"
    named = set(re.findall(tool_name, f"{provider.instructions} {listed.decode()}"))
    assert named <= provider.by_name.keys()
    assert len(listed) <= 20_000 and len(provider.instructions) < 400
    if name in STARTS:  # Codex's model sees no more of them at first.
        first = re.findall(tool_name, provider.instructions[:250])
        assert {f"{name}-reply", f"{name}-review", STARTS[name], f"{name}-wait"} <= set(first)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": ""})
    monkeypatch.setattr("sys.argv", ["/bin/mcp-agents"])
    monkeypatch.chdir(tmp_path)
    return tmp_path / ".claude/skills"


def contents(folder):
    return {path.parent.name: path.read_bytes() for path in folder.glob("*/SKILL.md")}


def test_our_own_are_updated_and_removed_however_their_lines_end(folder, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(skills, "text_of", lambda name: skills._stamped("Of another release.\n"))
        setup.main(["claude"])
    review = folder / "mcp-agents-review/SKILL.md"
    review.write_bytes(review.read_bytes().replace(b"\n", b"\r\n"))
    review.with_name("notes.txt").write_text("Mine.")
    before = contents(folder)
    for flags in (["--dry-run"], ["--dry-run", "--remove"]):
        setup.main(["claude", *flags])
        assert contents(folder) == before
    setup.main(["claude"])
    assert review.read_text() == skills.text_of("review") and len(contents(folder)) == 3
    setup.main(["claude", "--remove"])
    assert sorted(folder.rglob("*")) == [review.parent, review.with_name("notes.txt")]


def test_an_entry_for_codex_legacy_gets_none_as_it_lacks_their_tools(folder, tmp_path):
    entry = {"command": "mcp-agents", "args": ["--provider", "codex-legacy"]}
    (tmp_path / ".claude.json").write_text(json.dumps({"mcpServers": {"codex": entry}}))
    assert setup.main(["claude"]) == 0
    assert "codex-legacy" in (tmp_path / ".claude.json").read_text() and not contents(folder)


@pytest.mark.parametrize("flags", [[], ["--force"], ["--remove", "--force"]])
def test_an_edited_an_own_and_a_linked_skill_stay_as_they_are(folder, tmp_path, capsys, flags):
    setup.main(["claude"])
    edited, own, linked = (folder / f"mcp-agents-{name}/SKILL.md" for name in skills.NAMES)
    edited.write_text(edited.read_text().replace("twice", "once"))
    own.write_bytes("Café\n".encode("latin-1"))
    linked.symlink_to(linked.rename(tmp_path / "dotfile"))
    before = contents(folder)
    setup.main(["claude", *flags])
    assert contents(folder) == before and linked.is_symlink()
    assert " ".join(capsys.readouterr().out.split()).count("stays as it is") == 3


def test_both_clients_can_share_one_folder(folder, tmp_path, capsys):
    setup.main(["claude"])
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/skills").symlink_to(folder)
    capsys.readouterr()
    setup.main(["codex"])
    assert "skill" not in capsys.readouterr().out.replace(str(tmp_path), "")
    setup.main(["--remove"])
    assert contents(folder) == {}


def test_a_file_in_the_way_is_named(folder):
    folder.parent.mkdir()
    folder.write_text("Not a folder.")
    with pytest.raises(UsageError, match=r"SKILL\.md cannot be written"):
        setup.main(["claude"])
    assert folder.read_text() == "Not a folder."
