"""Pieces of settings that several cases share."""

import json
from functools import partial

from tests.parity.case import Case

codex = partial(Case, provider="codex")
claude = partial(Case, provider="claude")

LOGIN = {"accessToken": "MARK_claude_login", "expiresAt": 2**42, "scopes": ["user:inference"]}
SUBSCRIPTION = json.dumps({"claudeAiOauth": LOGIN | {"subscriptionType": "max"}})
GATEWAY = """
model_provider = "gateway"
model = "qwen/qwen3-coder"
[model_providers.gateway]
name = "Team gateway"
base_url = "<gateway>"
"""
BUILT_IN = """
model_provider = "openai"
openai_base_url = "<model>"
chatgpt_base_url = "<model>"
features.enable_request_compression = false
"""
API_KEY_LOGIN = '{"auth_mode": "apikey", "OPENAI_API_KEY": "MARK_codex_login"}'
OUR_SKILL = "mcp-agents-review"
FORBID_TOUCH = 'prefix_rule(pattern = ["touch"], decision = "forbidden")\n'


def skill(name):
    return f"---\nname: {name}\ndescription: Use it for a release.\n---\nTag the commit.\n"


def hooks(**commands):
    """The hooks table of either CLI, with one command for each event."""
    groups = {
        event: [{"hooks": [{"type": "command", "command": command}]}]
        for event, command in commands.items()
    }
    return {"hooks": groups}


def profile(base, entries):
    return f"""
    default_permissions = "mine"
    [permissions.mine]
    extends = "{base}"
    [permissions.mine.filesystem]
    {entries}
    """
