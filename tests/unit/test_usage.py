import re
import sys

import pytest

from mcp_agents import cli, flags
from mcp_agents.commands import diff, run, serve, setup, undo, usage
from mcp_agents.settings import Settings


def test_help_has_every_flag_and_command_within_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(Settings, "max_depth", 77)
    usage.main([])
    text = capsys.readouterr().out
    assert re.findall(r"(?m)^  (--[\w-]+)", text).count("--provider") == 1
    assert set(re.findall(r"(?m)^  (--[\w-]+)", text)) == set(flags.FLAGS)
    assert [name for name in cli.COMMANDS if f"\n  {name} " not in text] == []
    assert "(default: 77)" in text and "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_mistyped_flag_suggests_the_right_one():
    with pytest.raises(flags.UsageError, match="did you mean --dry-run"):
        setup.main(["--dryrun"])


def test_a_flags_value_is_never_taken_for_help_or_version(monkeypatch):
    monkeypatch.setattr(serve, "main", lambda settings: settings.goal)
    for goal in ("-v", "--help"):
        monkeypatch.setattr(sys, "argv", ["mcp-agents", "--goal", goal])
        assert cli.main() == goal


@pytest.mark.parametrize(
    ("command", "arguments"),
    [(run, ["codex", "--thread", "", "Go on"]), (undo, ["job", ""]), (diff, ["job", ""])],
)
def test_an_empty_thread_or_path_is_refused(command, arguments):
    with pytest.raises(flags.UsageError, match="is empty"):
        command.main(arguments)
