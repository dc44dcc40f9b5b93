"""Turns what one side's turn did into named facts, which can be compared."""

import json
import re
from fnmatch import fnmatchcase

# Each client, session or request has its own value for these.
INHERENT = (
    *("header host", "header content-length", "header user-agent", "header originator"),
    *("header *-id", "header session_id", "header x-codex-turn-metadata"),
    *("body prompt_cache_key", "body client_metadata.*", "body metadata.user_id"),
)
CONVERSATION = ("input", "instructions", "messages", "system", "tools")
_HEADING = re.compile(r"^(?:# ([A-Za-z][\w -]*)$|<([a-z_ ]+)>)", re.MULTILINE)
_SKILL_LISTS = re.compile(
    r"### Available skills\n(.*?)(?:\n###|</skills_instructions>)"
    r"|available for use with the Skill tool:\n\n(.*?)(?:\n\n|$)",
    re.DOTALL,
)
_DEFERRED_TOOLS = re.compile(r"to load tool schemas before calling them:\n((?:[\w-]+\n?)+)")


def observe(user, *, answered):
    facts = {"answered": answered or None}
    for name in ("model", "gateway"):
        if requests := getattr(user, name).requests:
            facts[f"endpoint {name}"] = getattr(requests[0], "path", True)
            facts |= _of_requests(requests, user.case)
    facts |= {f"reached {path}": True for path in user.listener.requests}
    for folder in (user.world.home, user.world.project, user.world.root / "marks"):
        facts |= {f"made {path.stem}": True for path in folder.rglob("*.mark")}
    return {
        name: value
        for name, value in facts.items()
        if value is not None and not any(fnmatchcase(name, each) for each in INHERENT)
    }


def _of_requests(requests, case):
    first = requests[0]
    facts = {f"header {name}": value for name, value in first.headers.items()}
    if betas := facts.pop("header anthropic-beta", None):
        facts |= {f"beta {name}": True for name in betas.split(",")}
    options = {key: value for key, value in first.body.items() if key not in CONVERSATION}
    facts |= dict(_leaves("body ", options))
    facts["models"] = sorted({request.model for request in requests})

    opening = "\n".join(_texts(first.body))
    facts |= {f"section {a or b}": True for a, b in _HEADING.findall(opening)}
    for listings in _SKILL_LISTS.findall(opening):
        names = re.findall(r"^- ([\w:-]+?)(?:: |$)", "".join(listings), re.MULTILINE)
        facts |= {f"skill {name}": True for name in names}
    deferred = "".join(_DEFERRED_TOOLS.findall(opening)).split()
    facts |= {f"tool {name}": True for name in (*first.tools, *deferred)}
    for tool in first.body.get("tools", []):
        if tool.get("type") == "web_search":
            facts |= dict(_leaves("web_search ", tool))

    everything = json.dumps([request.body for request in requests], ensure_ascii=False)
    facts |= {f"sees {name}": True for name in re.findall(r"MARK_([a-z_]+)", everything)}
    phrases = [name.removeprefix("told ") for name in case.shows if name.startswith("told ")]
    return facts | {f"told {phrase}": True for phrase in phrases if phrase in everything}


def _leaves(prefix, table):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value


def _texts(value):
    """All the prose of a request, without the descriptions of its tools."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, dict):
        for key in ("instructions", "system", "input", "messages", "content", "text"):
            yield from _texts(value.get(key))
