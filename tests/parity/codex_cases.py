"""The models and instructions of Codex's users, and the list of all Codex cases."""

from dataclasses import replace

from tests.parity import codex_limits
from tests.parity.case import Row
from tests.parity.parts import API_KEY_LOGIN, BUILT_IN, GATEWAY, OUR_SKILL, codex, skill
from tests.support.world import OLD_CODEX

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
        unmentioned=["include_environment_context"],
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

CASES = [*MODEL, *INSTRUCTIONS, *codex_limits.TOOLS, *codex_limits.COMMANDS]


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
