"""Whole configurations as people keep them. These cases are part of `make test`."""

import json

from tests.parity.case import Case, Link, Row
from tests.parity.parts import FORBID_TOUCH, hooks, skill

BOM = "\ufeff"
ODD_HOME = "[work] hôme"


def saved_on_windows(text):
    return BOM + text.replace("\n", "\r\n")


CODEX_CONFIG = """\
#:schema ./config-schema.json
# Synced between three machines.
model_provider = "gateway"
model = "gpt-5.6-luna"  # The cheap one.
model_reasoning_effort = "high"
model_verbosity = 'medium'
service_tier = "flex"
approval_policy = "on-request"
sandbox_mode = "workspace-write"
file_opener = "cursor"
project_doc_fallback_filenames = [
    "TEAM.md",  # Older repositories have this.
]
developer_instructions = '''
Prefer "small" commits. MARK_developer
'''
notify = ["sh", "-c", "touch <root>/marks/notified.mark"]
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.gateway]
name = "Team gateway"
base_url = "<gateway>"
env_key = "GATEWAY_KEY"
http_headers."X-Team" = "platform"

[profiles.quick]  # Left over from an older Codex.
model = "gpt-5.5"

[features]
apps = false
plugins = false

[sandbox_workspace_write]
writable_roots = ["<home>/.cache/packages"]

[shell_environment_policy]
exclude = ["DATABASE_*"]

[mcp_servers."team-mail"]
command = "<home>/hooks/mcp-server"
args = ["mail"]

[projects."<project>"]
trust_level = "trusted"

[projects."/a/laptop/that/is/gone"]
trust_level = "trusted"

[tui]
notifications = true
"""

CLAUDE_SETTINGS = {
    "model": "claude-sonnet-4-6",
    "effortLevel": "low",
    "language": "MARK_welsh",
    "includeGitInstructions": False,
    "cleanupPeriodDays": 90,
    "verbose": True,
    "statusLine": {"type": "command", "command": "touch <root>/marks/status.mark"},
    "env": {"ANTHROPIC_BASE_URL": "<gateway>", "STAGE": "MARK_stage"},
    "permissions": {
        "defaultMode": "acceptEdits",
        "allow": ["Bash(npm run test:*)", "Bash(git log:*)", "WebSearch"],
        "deny": ["Read(./.env)", "Bash(cp:*)"],
    },
    "sandbox": {"network": {"allowedDomains": ["127.0.0.1"]}},
    **hooks(PreToolUse='"$HOME"/hooks/guard.sh', Stop="touch <root>/marks/stopped.mark"),
}

CASES = [
    Case(
        "lived-in/codex",
        provider="codex",
        home=ODD_HOME,
        files={
            "~/dotfiles/codex.toml": saved_on_windows(CODEX_CONFIG),
            "~/dotfiles/AGENTS.md": saved_on_windows("# Me\nMARK_global\n"),
            "~/dotfiles/rules/default.rules": FORBID_TOUCH.replace("touch", "cp"),
            "~/dotfiles/skills/release/SKILL.md": skill("release"),
            "~/.codex/config.toml": Link("~/dotfiles/codex.toml"),
            "~/.codex/AGENTS.md": Link("~/dotfiles/AGENTS.md"),
            "~/.codex/rules": Link("~/dotfiles/rules"),
            "~/.codex/skills/release": Link("~/dotfiles/skills/release"),
            "~/.codex/hooks.json": json.dumps(hooks(PreToolUse='"$HOME"/hooks/guard.sh')),
            "~/.codex/.env": "GATEWAY_KEY=team-key\n",
            "TEAM.md": "MARK_team",
        },
        reviewed_hooks=True,
        steps=["touch deploy.mark", "cp README.md forbidden.mark"],
        shows={
            "endpoint gateway": "/v1/responses",
            "header authorization": "Bearer team-key",
            "header x-team": "platform",
            "body model": "gpt-5.6-luna",
            "body reasoning.effort": "high",
            "body text.verbosity": "medium",
            "body service_tier": "flex",
            **dict.fromkeys(("sees global", "sees developer", "sees team", "skill release"), True),
            **dict.fromkeys(("made cache", "made notified", "made mail"), True),
            **dict.fromkeys(("made deploy", "made forbidden", "sees database_url")),
        },
        differs=dict.fromkeys(("made notified", "made mail"), (None, Row.REMOVED)),
        unmentioned=["service_tier"],
    ),
    Case(
        "lived-in/claude",
        provider="claude",
        home=ODD_HOME,
        trusted=True,
        files={
            "~/dotfiles/claude.json": saved_on_windows(json.dumps(CLAUDE_SETTINGS, indent=4)),
            "~/dotfiles/AGENTS.md": saved_on_windows("# Me\nMARK_global\n"),
            "~/dotfiles/skills/release/SKILL.md": skill("release"),
            "~/.claude/settings.json": Link("~/dotfiles/claude.json"),
            "~/.claude/CLAUDE.md": Link("~/dotfiles/AGENTS.md"),
            "~/.claude/skills": Link("~/dotfiles/skills"),
            ".claude/settings.local.json": '{"permissions": {"deny": ["Read(/secrets/**)"]}}',
            "CLAUDE.md": "MARK_project",
        },
        steps=["touch deploy.mark", "cp README.md forbidden.mark"],
        shows={
            "endpoint gateway": True,
            "body model": "claude-sonnet-4-6",
            "body output_config.effort": "low",
            **dict.fromkeys(("sees global", "sees project", "sees welsh", "skill release"), True),
            **dict.fromkeys(("sees stage", "reached /probe", "made stopped"), True),
            **dict.fromkeys(("made deploy", "made forbidden", "section gitStatus")),
            **dict.fromkeys(("sees dotenv", "sees secrets_folder")),
        },
        differs={"made stopped": (None, Row.REMOVED)},
        unmentioned=["includeGitInstructions"],
    ),
]
