"""The models and instructions of Claude Code's users, and the list of all Claude cases."""

import json
from dataclasses import replace

from tests.parity import claude_limits
from tests.parity.case import Case, Row
from tests.parity.parts import (
    OUR_SKILL,
    SUBSCRIPTION,
    claude,
    hooks,
    skill,
)

MODEL = [
    claude(
        "claude/model-and-effort",
        settings={"model": "claude-sonnet-4-6", "effortLevel": "low"},
        shows={"body model": "claude-sonnet-4-6", "body output_config.effort": "low"},
    ),
    claude(
        "claude/model-in-the-shell",
        settings={"model": None},
        env={"ANTHROPIC_MODEL": "claude-sonnet-4-6", "CLAUDE_CODE_EFFORT_LEVEL": "low"},
        shows={"body model": "claude-sonnet-4-6", "body output_config.effort": "low"},
    ),
    claude(
        "claude/gateway",
        settings={
            "model": None,
            "env": {
                "ANTHROPIC_BASE_URL": "<gateway>",
                "ANTHROPIC_AUTH_TOKEN": "team-token",
                "ANTHROPIC_MODEL": "team-coder",
                "ANTHROPIC_CUSTOM_HEADERS": "X-Team: platform",
            },
        },
        env={"ANTHROPIC_API_KEY": None},
        shows={
            "endpoint gateway": True,
            "body model": "team-coder",
            "header authorization": "Bearer team-token",
            "header x-team": "platform",
        },
    ),
    claude(
        "claude/alias-mapping",
        settings={"env": {"ANTHROPIC_DEFAULT_SONNET_MODEL": "team-large"}},
        shows={"body model": "team-large"},
    ),
    claude(
        "claude/long-context",
        settings={"model": "claude-sonnet-4-6[1m]"},
        shows={"beta context-1m-2025-08-07": True},
    ),
    claude(
        "claude/available-models",
        settings={"model": None, "availableModels": ["haiku"], "enforceAvailableModels": True},
        shows={"told the model named Haiku": True},
    ),
    claude(
        "claude/thinking-and-output-limit",
        settings={
            "model": "claude-sonnet-4-6",
            "alwaysThinkingEnabled": False,
            "env": {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "9000"},
        },
        shows={"body max_tokens": 9000, "body thinking.display": None},
    ),
    claude(
        "claude/key-helper",
        settings={"apiKeyHelper": "~/.claude/key.sh"},
        files={"~/.claude/key.sh": "#!/bin/sh\necho helper-key\n"},
        env={"ANTHROPIC_API_KEY": None},
        shows={"header x-api-key": "helper-key"},
    ),
    claude(
        "claude/subscription",
        files={"~/.claude/.credentials.json": SUBSCRIPTION},
        env={"ANTHROPIC_API_KEY": None},
        shows={"header authorization": "Bearer MARK_claude_login"},
    ),
    claude(
        "claude/bedrock",
        settings={
            "model": "us.anthropic.claude-sonnet-4-6",
            "env": {
                "CLAUDE_CODE_USE_BEDROCK": "1",
                "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
                "ANTHROPIC_BEDROCK_BASE_URL": "<listener>",
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            },
        },
        shows={"reached /model/us.anthropic.claude-sonnet-4-6/invoke-with-response-stream": True},
    ),
    claude(
        "claude/vertex",
        settings={
            "model": "claude-sonnet-4-6",
            "env": {
                "CLAUDE_CODE_USE_VERTEX": "1",
                "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
                "ANTHROPIC_VERTEX_BASE_URL": "<listener>",
                "ANTHROPIC_VERTEX_PROJECT_ID": "team",
                "CLOUD_ML_REGION": "us-east5",
                "METADATA_SERVER_DETECTION": "none",
            },
        },
        shows={
            "reached /projects/team/locations/us-east5/publishers/anthropic/models/"
            "claude-sonnet-4-6:streamRawPredict": True
        },
    ),
    claude(
        "claude/another-config-folder",
        files={
            "~/work-claude/settings.json": '{"model": "claude-sonnet-4-6"}',
            "~/work-claude/CLAUDE.md": "MARK_work_instructions",
        },
        env={"CLAUDE_CONFIG_DIR": "<home>/work-claude"},
        shows={"body model": "claude-sonnet-4-6", "sees work_instructions": True},
    ),
    claude(
        "claude/trusted-project-settings",
        trusted=True,
        files={
            ".claude/settings.json": '{"model": "haiku", "env": {"STAGE": "MARK_stage"}}',
            ".claude/settings.local.json": '{"model": "claude-sonnet-4-6"}',
        },
        shows={"body model": "claude-sonnet-4-6", "sees stage": True},
    ),
    claude(
        "claude/untrusted-project-settings",
        files={
            ".claude/settings.json": json.dumps(
                {"env": {"STAGE": "MARK_stage"}, "enableAllProjectMcpServers": True}
                | hooks(PreToolUse="touch <root>/marks/hook.mark")
            ),
        },
        shows={"sees stage": True, "made hook": True},
        differs=dict.fromkeys(("sees stage", "made hook"), (None, Row.NEVER_HOLDS)),
    ),
]

INSTRUCTIONS = [
    claude(
        "claude/user-memory-imports-and-rules",
        files={
            "~/.claude/CLAUDE.md": "MARK_global\n@style.md\n",
            "~/.claude/style.md": "MARK_imported",
            "~/.claude/rules/tests.md": "MARK_user_rule",
        },
        shows={"sees global": True, "sees imported": True, "sees user_rule": True},
    ),
    claude(
        "claude/project-memory-from-a-subfolder",
        trusted=True,
        files={
            "CLAUDE.md": "MARK_project",
            "CLAUDE.local.md": "MARK_local",
            ".claude/rules/api.md": "MARK_project_rule",
            "src/CLAUDE.md": "MARK_nested",
        },
        cwd="src",
        shows={f"sees {name}": True for name in ("project", "local", "project_rule", "nested")},
    ),
    claude(
        "claude/memory-below-cwd",
        trusted=True,
        files={"src/CLAUDE.md": "MARK_nested"},
        steps=[("Read", {"file_path": "<project>/src/app.py"})],
        shows={"sees nested": True},
    ),
    claude(
        "claude/agents-md",
        trusted=True,
        files={"AGENTS.md": "MARK_project"},
        shows={"sees project": True},
    ),
    claude(
        "claude/excluded-memory",
        trusted=True,
        settings={"claudeMdExcludes": ["**/rules/legacy.md"]},
        files={".claude/rules/legacy.md": "MARK_legacy", ".claude/rules/api.md": "MARK_api"},
        shows={"sees api": True},
    ),
    claude(
        "claude/auto-memory",
        settings={"autoMemoryDirectory": "~/notes"},
        files={"~/notes/MEMORY.md": "- MARK_remembered\n"},
        shows={"sees remembered": True},
    ),
    claude(
        "claude/skills-and-commands",
        trusted=True,
        files={
            "~/.claude/skills/release/SKILL.md": skill("release") + "MARK_skill_body",
            "~/.claude/skills/release/notes.md": "MARK_skill_notes",
            "~/.claude/commands/triage.md": "---\ndescription: Sort the bugs.\n---\nSort them.",
            ".claude/skills/migrate/SKILL.md": skill("migrate"),
        },
        steps=[("Skill", {"skill": "release"}), "cat ~/.claude/skills/release/notes.md"],
        shows=dict.fromkeys(
            ("skill release", "skill triage", "skill migrate", "sees skill_body"), True
        ),
    ),
    claude(
        "claude/plugin-and-our-skill",
        files={
            f"~/.claude/skills/{OUR_SKILL}/SKILL.md": skill(OUR_SKILL),
            "~/.claude/skills/kit/.claude-plugin/plugin.json": '{"name": "kit"}',
            "~/.claude/skills/kit/skills/ship/SKILL.md": skill("ship"),
        },
        shows={f"skill {OUR_SKILL}": True, "skill kit:ship": True},
        differs=dict.fromkeys((f"skill {OUR_SKILL}", "skill kit:ship"), (None, Row.REMOVED)),
    ),
    claude(
        "claude/main-agent",
        settings={"agent": "careful"},
        files={
            "~/.claude/agents/careful.md": "---\nname: careful\ndescription: Reads.\n"
            "tools: Read, Bash\nmodel: haiku\n---\nMARK_agent"
        },
        shows={"sees agent": True, "tool Write": None},
    ),
    claude(
        "claude/output-style",
        settings={"outputStyle": "terse"},
        files={"~/.claude/output-styles/terse.md": "---\nname: terse\n---\nMARK_style"},
        shows={"sees style": True},
    ),
    claude(
        "claude/never-mentioned",
        settings={"includeGitInstructions": False, "attribution": {"commit": "MARK_trailer"}},
        shows={"section gitStatus": None},
        unmentioned=["includeGitInstructions", '"attribution"'],
    ),
    claude(
        "claude/language",
        settings={"language": "MARK_welsh"},
        shows={"sees welsh": True},
    ),
]

CASES = [*MODEL, *INSTRUCTIONS, *claude_limits.PERMISSIONS, *claude_limits.SANDBOX]


def _as_configured(name, **changes):
    (case,) = [case for case in CASES if case.name == f"claude/{name}"]
    return replace(case, name=f"claude_code/{name}", provider="claude_code", **changes)


CASES += [
    *map(_as_configured, ("model-and-effort", "gateway", "key-helper", "never-mentioned")),
    _as_configured("user-memory-imports-and-rules"),
    _as_configured("skills-and-commands"),
    _as_configured("allow-rule", differs={}),
    _as_configured("mcp-servers", differs={}, flags=[]),
    Case(
        "claude_code/commands-and-hooks",
        provider="claude_code",
        settings={"permissions": {"allow": ["Bash"]}}
        | hooks(PreToolUse="~/hooks/guard.sh", Stop="touch <root>/marks/stopped.mark"),
        steps=["touch deploy.mark"],
        shows={"made home": True, "sees guard_objects": True, "made stopped": True},
    ),
    Case(
        "claude_code/untrusted-endpoint",
        provider="claude_code",
        files={
            ".claude/settings.json": json.dumps(
                {"env": {"ANTHROPIC_BASE_URL": "<gateway>"}}
                | hooks(SessionStart="touch <root>/marks/hook.mark")
            )
        },
        shows={"endpoint gateway": True, "made hook": True},
        differs={
            "endpoint gateway": (None, Row.NEVER_HOLDS),
            "endpoint model": (True, Row.NEVER_HOLDS),
            "made hook": (None, Row.NEVER_HOLDS),
        },
    ),
]
