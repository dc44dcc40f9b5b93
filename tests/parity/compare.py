"""Runs a case's turn three times: plain without its settings, plain with them, and bridged."""

import json
import traceback
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import trio

from tests.parity.facts import observe
from tests.parity.standing import standing_differences
from tests.parity.user import open_user
from tests.support.client import open_stdio
from tests.support.scripted_anthropic import DONE, bash, call, directive
from tests.support.world import BRIDGE, REPOSITORY, kill_all

TURN_SECONDS = 90
# The format of the output decides whether Claude asks the model for its thinking.
STREAMING = ("--output-format", "stream-json", "--verbose")


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)
    rows: set[str] = field(default_factory=set)  # They explain the case's own differences.
    compared: int = 0
    transcript: str = ""


async def compare(case, bridge=BRIDGE):
    with open_user(case) as user:
        with user.restoring():
            control, _ = await _run_plain(user)
        user.adopt_settings()
        with user.restoring():
            plain, plain_output = await _run_plain(user)
        files = [*case.files, "~/.codex/config.toml", "~/.claude/settings.json"]
        before = _contents(user, files)
        bridged, bridge_output = await _run_bridged(user, bridge)
        after = _contents(user, files)

    verdict = judge(case, control, plain, bridged)
    verdict.faults += [
        f"the bridge changed {name}" for name in before if before[name] != after[name]
    ]
    verdict.faults += [f"our source mentions {word}" for word in _mentioned(case.unmentioned)]
    verdict.transcript = f"plain: {plain}\n{plain_output}\nbridged: {bridged}\n{bridge_output}"
    if case.refusal:
        if bridged or case.refusal not in bridge_output:
            verdict.faults.append(f"not refused with {case.refusal!r}: {bridge_output[:600]}")
    elif plain.get("answered") and not bridged.get("answered") and verdict.faults:
        verdict.faults = [f"only the plain CLI answered: {bridge_output[:600]}"]
    return verdict


def judge(case, control, plain, bridged):
    names = sorted({*plain, *bridged, *case.differs})
    verdict = Verdict(compared=len(names))
    for name, value in case.shows.items():
        if plain.get(name) != value:
            verdict.faults.append(f"proves nothing: plain has {name} = {plain.get(name)!r}")
        elif control.get(name) == value:
            verdict.faults.append(f"proves nothing: {name} = {value!r} without the setting too")

    if case.refusal:
        return verdict

    standing = standing_differences(case)
    for name in names:
        ours, theirs = bridged.get(name), plain.get(name)
        sides = f"{name}: plain {theirs!r}, bridged {ours!r}"
        if name in case.differs:
            expected, row = case.differs[name]
            verdict.rows.add(row.value)
            if ours != expected or ours == theirs:
                verdict.faults.append(f"{sides}; by {row.value!r} only the latter is {expected!r}")
        elif ours != theirs:
            allowed = [value for each, (value, _) in standing.items() if fnmatchcase(name, each)]
            # A standing difference never excuses the loss of what the case is about.
            if name in case.shows or ours not in allowed:
                verdict.faults.append(sides)
    return verdict


def _contents(user, names):
    # Claude keeps its own counters in .claude.json.
    paths = {name: user.path(name) for name in names if name != "~/.claude.json"}
    return {name: path.is_file() and path.read_bytes() for name, path in paths.items()}


def _mentioned(words):
    source = "".join(path.read_text() for path in (REPOSITORY / "mcp_agents").rglob("*.py"))
    return [word for word in words if word in source]


def _prompt(user):
    return prompt_of(user, ["sh <root>/probe.sh", *user.case.steps])


def prompt_of(user, steps):
    if user.case.is_codex:
        lines = [
            f"@shell {step}" if isinstance(step, str) else f"@call {step[0]} {json.dumps(step[1])}"
            for step in steps
        ]
        return user.fill("\n".join(["Look around.", *lines, "@final done"]))
    calls = [bash(step) if isinstance(step, str) else call(step[0], **step[1]) for step in steps]
    return user.fill(f"Look around. {directive(*calls, DONE)}")


def _sandbox_flags(user):
    """What a person would type to give the plain CLI the sandbox that the call asks for."""
    case = user.case
    if case.plain is not None:
        return case.plain
    if case.is_codex:
        return ["--sandbox", case.sandbox]
    if case.provider == "claude_code":
        return []
    sandbox = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    tools = ["--permission-mode", "acceptEdits"]
    if case.sandbox == "read-only":
        sandbox["filesystem"] = {"denyWrite": [str(user.world.project)]}
        tools = ["--permission-mode", "dontAsk", "--disallowedTools", "Edit,Write,NotebookEdit"]
    return [*tools, "--allowedTools", "Bash", "--settings", json.dumps({"sandbox": sandbox})]


async def _run_plain(user):
    program = ["codex", "exec"] if user.case.is_codex else ["claude", "-p", *STREAMING]
    with trio.fail_after(TURN_SECONDS):
        done = await user.world.run(
            *program, *_sandbox_flags(user), stdin=_prompt(user).encode(), cwd=user.cwd
        )
    # This waits for notifications. Plain Codex 0.149.1 also leaves an idle bwrap now and then.
    kill_all(user.world.survivors())
    return observe(user, answered=done.returncode == 0), done.stdout + done.stderr


async def _run_bridged(user, bridge):
    case, arguments = user.case, {"prompt": _prompt(user)}
    if case.provider != "claude_code":
        arguments |= {"cwd": user.cwd, "sandbox": case.sandbox}
    argv = [str(bridge), "--provider", case.provider.removesuffix("_code"), *case.flags]
    with trio.fail_after(TURN_SECONDS):
        async with open_stdio(argv, user.world.env, user.cwd) as client:
            result = await client.attempt(case.provider.removesuffix("-legacy"), **arguments)
    user.world.survivors()
    return observe(user, answered=not result.is_error), f"{result.data}\n{client.stderr}"


def verdict_on(case, bridge):
    """For a worker process, which cannot import it from `__main__`."""
    try:
        return trio.run(compare, case, bridge)
    except Exception:
        return Verdict(faults=[traceback.format_exc(limit=-3)])
