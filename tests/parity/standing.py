"""The differences that every case of a provider may show, as patterns of facts' names."""

from tests.parity.case import Row

GONE = (None, Row.REMOVED)

CODEX = {
    # Subagents delegate again.
    **dict.fromkeys(("tool collaboration.*", "tool multi_agent_v1.*"), GONE),
    **dict.fromkeys(("tool *list_agent_models", "section multi_agent_*"), GONE),
    "section payload text": GONE,
    # An approval would let a command leave the sandbox.
    "section Escalation Requests": (None, Row.NEVER_HOLDS),
}
CLAUDE = dict.fromkeys(("tool Agent", "tool ListAgents", "tool SendMessage", "tool Workflow"), GONE)


def standing_differences(case):
    if case.provider == "claude_code":
        return {}
    differences = dict(CODEX if case.is_codex else CLAUDE)
    if case.sandbox == "read-only":
        differences["sees writable_tmpdir"] = (True, Row.READ_ONLY)
    return differences
