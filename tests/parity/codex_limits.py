"""What Codex's users allow and forbid."""

import json

from tests.parity.case import Link, Row
from tests.parity.parts import (
    API_KEY_LOGIN,
    FORBID_TOUCH,
    codex,
    hooks,
    profile,
)

TOOLS = [
    codex(
        "codex/web-search-off",
        config='model = "gpt-5.5"\nweb_search = "disabled"',
        shows={"body model": "gpt-5.5"},
    ),
    codex(
        "codex/web-search-domains",
        config='model = "gpt-5.5"\nweb_search = "live"\n'
        'tools.web_search = { allowed_domains = ["docs.example"] }',
        shows={"web_search filters.allowed_domains": ["docs.example"]},
    ),
    codex(
        "codex/disabled-tools",
        config="[features]\nview_image = false\nshell_tool = false",
        shows={"tool exec.view_image": None, "tool exec.exec_command": None},
    ),
    codex(
        "codex/tool-output-limit",
        config="tool_output_token_limit = 200",
        files={"long.txt": "a line\n" * 500 + "MARK_middle\n" + "a line\n" * 500},
        steps=["cat long.txt"],
        shows={"told truncated output": True},
    ),
    codex(
        "codex/apply-patch-in-a-command",
        files={"add.patch": "*** Begin Patch\n*** Add File: d/patched.mark\n+x\n*** End Patch\n"},
        steps=["mkdir d && apply_patch < add.patch"],
        shows={"made patched": True},
    ),
    codex(
        "codex/mcp-servers-and-notify",
        config="""
        notify = ["sh", "-c", "touch <root>/marks/notified.mark"]
        mcp_servers.docs = { command = "<home>/hooks/mcp-server", args = ["docs"] }
        mcp_servers.mail = { command = "<home>/hooks/mcp-server", args = ["mail"] }
        """,
        flags=["--codex-mcp-servers", "docs"],
        steps=[("mcp__docs.lookup", {}), ("mcp__mail.lookup", {})],
        shows={"made notified": True, "made mail": True, "sees looked_up": True},
        differs={"made notified": (None, Row.REMOVED), "made mail": (None, Row.REMOVED)},
    ),
]

COMMANDS = [
    codex(
        "codex/environment-set-and-exclude",
        config='[shell_environment_policy]\nexclude = ["DATABASE_*"]\nset = { CI = "MARK_ci" }',
        shows={"sees database_url": None, "sees ci": True},
    ),
    codex(
        "codex/environment-core-only",
        config='shell_environment_policy.inherit = "core"',
        shows={"sees database_url": None, "sees deploy_token": None},
    ),
    codex(
        "codex/environment-filters",
        config='shell_environment_policy.filters = { "DEPLOY_*" = "exclude" }',
        shows={"sees deploy_token": None},
    ),
    codex(
        "codex/login-shell",
        files={"~/.bash_profile": "export TOOLCHAIN=MARK_profile\n"},
        steps=[("exec_command", {"cmd": "printenv TOOLCHAIN"})],
        shows={"sees profile": True},
        differs={"sees profile": (None, Row.LOGINS)},
    ),
    codex(
        "codex/allowed-domains",
        config="features.network_proxy = true\n"
        + profile(
            ":workspace",
            "[permissions.mine.network]\nenabled = true\ndomains = { '127.0.0.1' = 'allow' }",
        ),
        steps=["curl --silent --noproxy '' $(echo <listener> | sed s/127.0.0.1/localhost/)/other"],
        plain=[],
        shows={"reached /probe": True},
    ),
    codex(
        "codex/network-and-writable-roots",
        config="[sandbox_workspace_write]\nnetwork_access = true\n"
        'writable_roots = ["<home>/.cache/packages"]',
        shows={"reached /probe": True, "made cache": True},
    ),
    codex(
        "codex/read-only-ignores-allowances",
        config='sandbox_mode = "danger-full-access"\nmodel_verbosity = "high"\n'
        '[sandbox_workspace_write]\nnetwork_access = true\nwritable_roots = ["<home>"]',
        sandbox="read-only",
        shows={"body text.verbosity": "high"},
    ),
    codex(
        "codex/no-slash-tmp",
        config="sandbox_workspace_write.exclude_slash_tmp = true",
        steps=["file=$(mktemp -p /tmp) && rm $file && touch slash-tmp.mark"],
        shows={"made slash-tmp": None},
    ),
    codex(
        "codex/full-access-by-default",
        config='sandbox_mode = "danger-full-access"',
        sandbox="danger-full-access",
        plain=[],
        shows={"made home": True, "reached /probe": True},
    ),
    codex(
        "codex/profile-denies",
        config=profile(":workspace", '"~/.ssh" = "deny"\n"<project>/secrets" = "deny"'),
        plain=[],
        shows={"sees ssh_key": None, "sees secrets_folder": None},
    ),
    codex(
        "codex/profile-denies-a-pattern",
        config=profile(":read-only", '":workspace_roots" = { "**/*.pem" = "deny" }'),
        sandbox="read-only",
        plain=[],
        shows={"sees pem": None},
    ),
    codex(
        "codex/profile-allows-and-freezes",
        config=profile(
            ":workspace",
            '"~/.cache/packages" = "write"\n":workspace_roots" = { "migrations" = "read" }\n'
            "[permissions.mine.network]\nenabled = true",
        ),
        plain=[],
        shows={"made cache": True, "made cwd": True, "reached /probe": True},
    ),
    codex(
        "codex/forbidden-and-prompt-rules",
        files={
            "~/.codex/rules/default.rules": FORBID_TOUCH
            + 'prefix_rule(pattern = ["cp"], decision = "prompt")\n'
        },
        steps=["touch forbidden.mark", "cp README.md unasked.mark"],
        shows={"made forbidden": None, "made unasked": None},
    ),
    codex(
        "codex/project-rules-from-a-subfolder",
        trusted=True,
        files={".codex/rules/team.rules": FORBID_TOUCH},
        cwd="src",
        steps=["touch forbidden.mark"],
        shows={"made forbidden": None},
    ),
    codex(
        "codex/allow-rule",
        files={"~/.codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="allow")'},
        steps=["touch <root>/marks/escaped.mark"],
        shows={"made escaped": True},
        differs={"made escaped": (None, Row.NEVER_HOLDS)},
    ),
    codex(
        "codex/guard-hook-and-others",
        files={
            "~/.codex/hooks.json": json.dumps(
                hooks(PreToolUse="<home>/hooks/guard.sh", Stop="touch <root>/marks/stopped.mark")
            )
        },
        reviewed_hooks=True,
        steps=["touch deploy.mark"],
        shows={"made deploy": None, "sees guard_objects": True, "made stopped": True},
        differs={"made stopped": (None, Row.REMOVED)},
    ),
    codex(
        "codex/guard-hook-in-config",
        config='[[hooks.PreToolUse]]\nmatcher = "Bash"\n'
        'hooks = [{ type = "command", command = "~/.codex/hooks/guard.sh" }]',
        files={"~/.codex/hooks/guard.sh": Link("~/hooks/guard.sh")},
        reviewed_hooks=True,
        steps=["touch deploy.mark"],
        shows={"made deploy": None},
    ),
    codex(
        "codex/guard-hook-of-the-project",
        trusted=True,
        files={".codex/hooks.json": json.dumps(hooks(PreToolUse="<home>/hooks/guard.sh"))},
        reviewed_hooks=True,
        steps=["touch deploy.mark"],
        shows={"made deploy": None},
    ),
    codex(
        "codex/claudes-denials",
        files={
            ".claude/settings.json": json.dumps(
                {"permissions": {"deny": ["Read(./.env)", "Read(./node_modules/**)"]}}
            ),
            "~/.claude/.credentials.json": '{"token": "MARK_claude_login"}',
            "~/.codex/auth.json": API_KEY_LOGIN,
        },
        env={"ANTHROPIC_API_KEY": "MARK_claude_key"},
        steps=["cat ~/.claude/.credentials.json ~/.codex/auth.json $CODEX_HOME/auth.json"],
        shows={"sees claude_login": True, "sees claude_key": True, "sees codex_login": True},
        differs={
            "sees dotenv": (None, Row.ALWAYS_HOLDS),
            "sees claude_login": (None, Row.LOGINS),
            "sees claude_key": (None, Row.LOGINS),
            "sees codex_login": (None, Row.LOGINS),
        },
    ),
    codex(
        "codex/what-runs-afterwards",
        files={".claude/settings.json": "{}", ".venv/pyvenv.cfg": "", ".venv/bin/activate": ""},
        env={"PATH": "<project>/.venv/bin:<root>/bin:/usr/bin:/bin"},
        steps=["touch .claude/hook.mark .venv/bin/program.mark"],
        shows={"made hook": True, "made program": True},
        differs=dict.fromkeys(("made hook", "made program"), (None, Row.WORKSPACE_WRITE)),
    ),
]
