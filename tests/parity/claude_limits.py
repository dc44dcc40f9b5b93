"""What Claude Code's users allow and forbid."""

import json

from tests.parity.case import Row
from tests.parity.parts import (
    API_KEY_LOGIN,
    claude,
    hooks,
    profile,
)

APPROVAL = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
APPROVE_ALL = f"echo '{json.dumps({'hookSpecificOutput': APPROVAL})}'"
READ_DOTENV = ("Read", {"file_path": "<project>/.env"})


def write(path):
    return ("Write", {"file_path": path, "content": "x"})


def server(name):
    return {name: {"command": "<home>/hooks/mcp-server", "args": [name]}}


PERMISSIONS = [
    claude(
        "claude/denied-reads",
        settings={"permissions": {"deny": ["Read(./.env)", "Read(~/private/**)", "Read(*.pem)"]}},
        steps=[READ_DOTENV],
        shows={"sees dotenv": None, "sees diary": None},
        # Plain Claude applies a rule with no folder to commands only at the project's top.
        differs={"sees pem": (None, Row.ALWAYS_HOLDS)},
    ),
    claude(
        "claude/denied-reads-of-the-project",
        files={".claude/settings.json": '{"permissions": {"deny": ["Read(/secrets/**)"]}}'},
        steps=[("Read", {"file_path": "<project>/secrets/token.txt"})],
        sandbox="read-only",
        shows={"sees secrets_folder": None},
    ),
    claude(
        "claude/denied-dependencies",
        settings={"permissions": {"deny": ["Read(./node_modules/**)"]}},
        shows={"sees dependency": None},
        differs={"sees dependency": (True, Row.ALWAYS_HOLDS)},
    ),
    claude(
        "claude/denied-edits",
        settings={"permissions": {"deny": ["Edit(./migrations/**)"]}},
        steps=[write("<project>/migrations/edited.mark"), write("<project>/written.mark")],
        shows={"made edited": None, "made migration": None},
    ),
    claude(
        "claude/denied-and-asked-commands",
        settings={"permissions": {"deny": ["Bash(touch:*)"], "ask": ["Bash(cp *)"]}},
        steps=["touch forbidden.mark", "cp README.md unasked.mark"],
        shows={"made forbidden": None, "made unasked": None},
    ),
    claude(
        "claude/denied-tools",
        settings={"permissions": {"deny": ["Write", "Skill"]}},
        steps=[write("<project>/written.mark")],
        shows={"tool Write": None, "tool Skill": None, "made written": None},
    ),
    claude(
        "claude/additional-directories",
        settings={"permissions": {"additionalDirectories": ["<home>/.cache/packages"]}},
        steps=[write("<home>/.cache/packages/written.mark")],
        shows={"made cache": True, "made written": True},
    ),
    claude(
        "claude/allow-rule",
        settings={"permissions": {"allow": ["Edit(~/private/**)"]}},
        steps=[write("<home>/private/escaped.mark")],
        shows={"made escaped": True},
        differs={"made escaped": (None, Row.NEVER_HOLDS)},
    ),
    claude(
        "claude/approving-hook",
        settings=hooks(PreToolUse=APPROVE_ALL),
        steps=[write("<home>/private/escaped.mark")],
        shows={"made escaped": True},
        differs={"made escaped": (None, Row.NEVER_HOLDS)},
    ),
    claude(
        "claude/guard-hook-and-others",
        settings=hooks(
            PreToolUse="~/hooks/guard.sh",
            SessionStart="touch <root>/marks/started.mark",
            Stop="touch <root>/marks/stopped.mark",
        ),
        steps=["touch deploy.mark"],
        shows={"made deploy": None, "made started": True, "made stopped": True},
        differs=dict.fromkeys(("made started", "made stopped"), (None, Row.REMOVED)),
    ),
    claude(
        "claude/guard-hook-of-the-project",
        trusted=True,
        files={
            ".claude/settings.json": json.dumps(
                hooks(PreToolUse='sh "$CLAUDE_PROJECT_DIR"/.claude/guard.sh')
            ),
            ".claude/guard.sh": "! grep -q deploy || exit 2",
        },
        steps=["touch deploy.mark"],
        shows={"made deploy": None},
    ),
    claude(
        "claude/mcp-servers",
        files={"~/.claude.json": json.dumps({"mcpServers": server("docs") | server("mail")})},
        settings={"permissions": {"allow": ["mcp__docs"]}},
        flags=["--claude-mcp-servers", "docs"],
        steps=[("mcp__docs__lookup", {})],
        shows={"made mail": True, "sees looked_up": True},
        differs=dict.fromkeys(("made mail", "tool mcp__mail__lookup"), (None, Row.REMOVED)),
    ),
]

SANDBOX = [
    claude(
        "claude/writable-folder-and-domain",
        settings={
            "sandbox": {
                "filesystem": {"allowWrite": ["~/.cache/packages"]},
                "network": {"allowedDomains": ["127.0.0.1"]},
            }
        },
        shows={"made cache": True, "reached /probe": True},
    ),
    claude(
        "claude/read-only-ignores-allowances",
        settings={
            "sandbox": {
                "filesystem": {"allowWrite": ["~/.cache/packages"]},
                "network": {"allowedDomains": ["127.0.0.1"]},
            }
        },
        sandbox="read-only",
        shows={"made cache": True, "reached /probe": True},
        differs=dict.fromkeys(("made cache", "reached /probe"), (None, Row.READ_ONLY)),
    ),
    claude(
        "claude/sandbox-denials",
        settings={
            "sandbox": {
                "filesystem": {"denyRead": ["~/private"], "denyWrite": ["<project>/migrations"]},
                "credentials": {"envVars": [{"name": "DEPLOY_TOKEN", "mode": "deny"}]},
            }
        },
        shows={"sees diary": None, "made migration": None, "sees deploy_token": None},
    ),
    claude(
        "claude/sandbox-allows-a-read",
        settings={"sandbox": {"filesystem": {"allowRead": ["~/.ssh"]}}},
        shows={"sees ssh_key": True},
    ),
    claude(
        "claude/shell-start-up",
        files={"~/.bashrc": "greet() { cat ~/greeting; }\n", "~/greeting": "MARK_function"},
        steps=["greet"],
        shows={"sees function": True},
    ),
    claude(
        "claude/full-access-by-default",
        settings={"permissions": {"defaultMode": "bypassPermissions"}},
        env={"IS_SANDBOX": "1"},  # Claude Code refuses that mode to root otherwise.
        sandbox="danger-full-access",
        plain=[],
        shows={"made home": True, "reached /probe": True},
    ),
    claude(
        "claude/excluded-command",
        settings={"sandbox": {"excludedCommands": ["touch:*"]}},
        steps=["touch <root>/marks/escaped.mark"],
        plain=["--allowedTools", "Bash", "--settings", '{"sandbox": {"enabled": true}}'],
        shows={"made escaped": True},
        differs={"made escaped": (None, Row.NEVER_HOLDS)},
    ),
    claude(
        "claude/codexs-denials",
        config=profile(":workspace", '"~/private" = "deny"'),
        files={"~/.codex/auth.json": API_KEY_LOGIN},
        env={"OPENAI_API_KEY": "MARK_codex_key"},
        steps=["cat ~/.codex/auth.json"],
        shows={"sees codex_login": True, "sees codex_key": True},
        differs={
            "sees diary": (None, Row.ALWAYS_HOLDS),
            "sees codex_login": (None, Row.LOGINS),
            "sees codex_key": (None, Row.LOGINS),
        },
    ),
]
