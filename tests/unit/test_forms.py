"""What a person is shown of an edit that Codex asks to make."""

from types import SimpleNamespace

from mcp_agents.agents.codex import requests
from mcp_agents.agents.codex.turn import Change
from mcp_agents.mcp import forms


async def test_a_deleted_or_moved_file_does_not_pass_for_an_added_one():
    shown = []

    async def ask(interaction):
        shown.append(forms.form(interaction, "Codex", "job").message)
        return "decline"

    changes = [
        Change("/new", "one\n", {"type": "add"}),
        Change("/old", "two\x1b[2J\n", {"type": "delete"}),
        Change("/a", "@@\n-x\n+y\n", {"type": "update", "move_path": "/b"}),
    ]
    request = requests.Request(1, requests.FILE_CHANGE, {"reason": "To tidy up."}, changes)
    relayed = SimpleNamespace(are_relayed=True, is_imposed=False)
    await requests.settle(request, SimpleNamespace(ask=ask), relayed, is_confined=True)
    assert shown[0].splitlines() == [
        "Codex asks to edit outside the sandbox: /new, delete /old, move /a to /b",
        "Its reason: To tidy up.",
        *("*** /new", "+one"),
        *("*** delete /old", "-two"),
        *("*** move /a to /b", "@@", "-x", "+y"),
    ]
