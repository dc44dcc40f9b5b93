"""The differences that every case of a provider may show, as patterns of facts' names."""

from tests.parity.case import Row

GONE = (None, Row.REMOVED)

CODEX = {
    # Subagents delegate again.
    **dict.fromkeys(("tool collaboration.*", "tool multi_agent_v1.*"), GONE),
    **dict.fromkeys(("tool *list_agent_models", "section multi_agent_*"), GONE),
    "section payload text": GONE,
    "tool tool_search": GONE,  # Codex 0.149.1 has it only to find those tools.
    # An approval would let a command leave the sandbox.
    "section Escalation Requests": (None, Row.NEVER_HOLDS),
}
CLAUDE = {
    # These delegate again.
    **dict.fromkeys(("tool Agent", "tool ListAgents", "tool SendMessage", "tool Workflow"), GONE),
    # These act outside the turn, or outside its folder.
    **dict.fromkeys(("tool Cron*", "tool ScheduleWakeup", "tool Monitor", "tool TaskStop"), GONE),
    "tool RemoteTrigger": GONE,
    "tool *Worktree": GONE,
    "skill plugin-authoring": GONE,
    **{
        f"tool Task{verb}": (True, Row.PLANNING_TOOLS)
        for verb in ("Create", "Get", "List", "Update")
    },
}


def standing_differences(case):
    if case.provider == "claude_code":
        return {}
    differences = dict(CODEX if case.is_codex else CLAUDE)
    if case.sandbox == "read-only":
        differences["sees writable_tmpdir"] = (True, Row.READ_ONLY)
    if case.provider == "codex-legacy":
        differences["tool *_goal"] = GONE  # `codex mcp-server` has no goals.
    if not case.is_codex and case.sandbox != "danger-full-access":
        row = Row(case.sandbox)
        # Plain Claude lets commands commit, and asks before its own tools use the network.
        differences |= dict.fromkeys(("made git", "tool WebFetch", "tool WebSearch"), (None, row))
    return differences
