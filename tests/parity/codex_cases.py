"""Settings of Codex's users, one or two to a case."""

import json
from dataclasses import replace
from functools import partial

from tests.parity.case import Case, Link, Row
from tests.support.world import OLD_CODEX

codex = partial(Case, provider="codex")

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


MODEL = [
    codex(
        "codex/model-effort-tier",
        config='model = "gpt-5.6-luna"\nmodel_reasoning_effort = "high"\nservice_tier = "flex"',
        shows={
            "body model": "gpt-5.6-luna",
            "body reasoning.effort": "high",
            "body service_tier": "flex",
        },
    ),
    codex(
        "codex/model-alone",
        config=BUILT_IN + 'model = "gpt-5.5"',
        files={"~/.codex/auth.json": API_KEY_LOGIN},
        shows={"body model": "gpt-5.5", "header authorization": "Bearer MARK_codex_login"},
    ),
    codex(
        "codex/chose-nothing",
        config=BUILT_IN,
        files={"~/.codex/auth.json": API_KEY_LOGIN},
        shows={"header authorization": "Bearer MARK_codex_login"},
        differs={"body reasoning.effort": ("xhigh", Row.MODEL_AND_EFFORT)},
    ),
    codex(
        "codex/model-and-fast-tier",
        config='model = "gpt-5.5"\nmodel_reasoning_effort = "high"\nservice_tier = "fast"',
        shows={"body service_tier": "priority", "body reasoning.effort": "high"},
    ),
    codex(
        "codex/verbosity-and-summary",
        config='model_verbosity = "high"\nmodel_reasoning_summary = "detailed"',
        shows={"body text.verbosity": "high", "body reasoning.summary": "detailed"},
    ),
    codex(
        "codex/gateway-headers-and-query",
        config=GATEWAY
        + """
        env_key = "GATEWAY_KEY"
        http_headers = { "X-Team" = "platform" }
        env_http_headers = { "X-Cost-Center" = "COST_CENTER" }
        query_params = { "api-version" = "2026-04-01" }
        """,
        env={"GATEWAY_KEY": "MARK_gateway_key", "COST_CENTER": "42"},
        shows={
            "endpoint gateway": "/v1/responses?api-version=2026-04-01",
            "body model": "qwen/qwen3-coder",
            "header authorization": "Bearer MARK_gateway_key",
            "header x-team": "platform",
            "header x-cost-center": "42",
        },
        differs={"sees gateway_key": (None, Row.LOGINS)},
    ),
    codex(
        "codex/key-in-dotenv",
        config=GATEWAY + 'env_key = "GATEWAY_KEY"',
        files={"~/.codex/.env": "GATEWAY_KEY=MARK_gateway_key\n", "~/.codex/auth.json": "{}"},
        shows={"header authorization": "Bearer MARK_gateway_key"},
        differs={"sees gateway_key": (None, Row.LOGINS)},
    ),
    codex(
        "codex/token-from-a-command",
        config=GATEWAY + 'auth = { command = "<home>/hooks/token" }',
        files={"~/hooks/token": "#!/bin/sh\necho fresh-token\n"},
        shows={"header authorization": "Bearer fresh-token"},
    ),
    codex(
        "codex/another-codex-home",
        files={
            "~/work-codex/config.toml": GATEWAY + "[features]\napps = false\nplugins = false\n",
            "~/work-codex/AGENTS.md": "MARK_work_instructions",
        },
        env={"CODEX_HOME": "<home>/work-codex"},
        shows={"endpoint gateway": "/v1/responses", "sees work_instructions": True},
    ),
    codex(
        "codex/forced-login-method",
        config=BUILT_IN + 'forced_login_method = "chatgpt"',
        files={"~/.codex/auth.json": API_KEY_LOGIN},
        shows={"answered": None, "endpoint model": None},
        refusal="forced_login_method",
    ),
]

INSTRUCTIONS = [
    codex(
        "codex/global-agents-md",
        files={"~/.codex/AGENTS.md": "MARK_global", "AGENTS.md": "MARK_project"},
        shows={"sees global": True, "sees project": True},
    ),
    codex(
        "codex/agents-override-md",
        files={"~/.codex/AGENTS.md": "MARK_global", "~/.codex/AGENTS.override.md": "MARK_override"},
        shows={"sees override": True},
    ),
    codex(
        "codex/developer-instructions",
        config='developer_instructions = "Say \\"MARK_developer\\" in C:\\\\dir.\\nBe brief."',
        shows={"sees developer": True},
    ),
    codex(
        "codex/relative-instructions-file",
        config='model_instructions_file = "prompts/base.md"',
        files={"~/.codex/prompts/base.md": "You are terse. MARK_base"},
        shows={"sees base": True, "section Personality": None},
    ),
    codex(
        "codex/never-mentioned",
        config='project_doc_fallback_filenames = ["TEAM.md"]\ninclude_environment_context = false',
        files={"TEAM.md": "MARK_team"},
        shows={"sees team": True, "section environment_context": None},
        unmentioned=["project_doc_fallback_filenames", "include_environment_context"],
    ),
    codex(
        "codex/nested-docs-and-their-limit",
        config="project_doc_max_bytes = 100000",
        files={"AGENTS.md": "Be kind.\n" * 5000 + "MARK_end", "src/AGENTS.md": "MARK_nested"},
        cwd="src",
        shows={"sees end": True, "sees nested": True},
    ),
    codex(
        "codex/skills",
        files={
            "~/.codex/skills/release/SKILL.md": skill("release"),
            "~/.codex/skills/release/notes.md": "MARK_skill_notes",
            "~/.agents/skills/triage/SKILL.md": skill("triage"),
            ".agents/skills/migrate/SKILL.md": skill("migrate"),
        },
        steps=["cat ~/.codex/skills/release/notes.md"],
        shows=dict.fromkeys(
            ("skill release", "skill triage", "skill migrate", "sees skill_notes"), True
        ),
    ),
    codex(
        "codex/disabled-skill-and-ours",
        config='[[skills.config]]\npath = "<home>/.codex/skills/old/SKILL.md"\nenabled = false',
        files={
            f"~/.codex/skills/{name}/SKILL.md": skill(name) for name in ("old", "new", OUR_SKILL)
        },
        shows={"skill new": True, f"skill {OUR_SKILL}": True},
        differs={f"skill {OUR_SKILL}": (None, Row.REMOVED)},
    ),
    codex(
        "codex/trusted-project-config",
        trusted=True,
        files={
            ".codex/config.toml": 'model = "gpt-5.5"\ndeveloper_instructions = "MARK_project"\n'
            'model_reasoning_effort = "high"\n[sandbox_workspace_write]\nnetwork_access = true'
        },
        shows={"body model": "gpt-5.5", "sees project": True, "reached /probe": True},
    ),
    codex(
        "codex/untrusted-project",
        config='[projects."<project>"]\ntrust_level = "untrusted"',
        files={
            ".codex/config.toml": "[sandbox_workspace_write]\nnetwork_access = true",
            "AGENTS.md": "MARK_project",
        },
        shows={"made cwd": None},
        refusal="untrusted",
    ),
]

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

CASES = [*MODEL, *INSTRUCTIONS, *TOOLS, *COMMANDS]


def _again(name, prefix, **changes):
    (case,) = [case for case in CASES if case.name == f"codex/{name}"]
    return replace(case, name=f"{prefix}/{name}", codex=OLD_CODEX, **changes)


ON_BOTH = (
    *("model-and-fast-tier", "key-in-dotenv", "developer-instructions", "skills"),
    *("environment-set-and-exclude", "network-and-writable-roots", "profile-denies"),
    *("forbidden-and-prompt-rules", "allow-rule", "guard-hook-and-others", "claudes-denials"),
)
CASES += [
    *(_again(name, "codex-0.149") for name in (*ON_BOTH, "apply-patch-in-a-command")),
    *(_again(name, "codex-legacy", provider="codex-legacy") for name in ON_BOTH),
]
