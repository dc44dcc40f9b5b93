"""The command line and the environment, turned into settings.

This runs before the first answer of every launch, so it is a table and a loop: argparse would cost
a fifth of the start-up time. Imports that few launches need are lazy.
"""

import os
lazy import difflib
lazy from collections.abc import Iterable, Iterator, Mapping, Sequence

from mcp_agents import log
from mcp_agents.flags.table import (
    CODEXES,
    FLAGS,
    GROUPS,
    MAX_GOAL,
    MILLISECOND_VARIABLES,
    PROVIDERS,
    REPEATABLE,
    Flag,
)
from mcp_agents.settings import Settings

__all__ = [
    "FLAGS",
    "GROUPS",
    "MAX_GOAL",
    "MILLISECOND_VARIABLES",
    "PROVIDERS",
    "Flag",
    "UsageError",
    "idle_flags",
    "parse",
    "split",
    "unknown",
]

MAX_MILLISECONDS = 2**31 - 1


class UsageError(Exception):
    pass


def unknown(argument: str, known: Iterable[str]) -> UsageError:
    close = difflib.get_close_matches(argument.partition("=")[0], list(known), n=1)
    hint = f"did you mean {close[0]}?" if close else "see mcp-agents --help"
    return UsageError(f"unknown option: {argument} ({hint})")


def _convert(flag: Flag, text: str, source: str) -> object:
    try:
        return flag.parse(text)
    except ValueError as error:
        raise UsageError(f"{source} must be {error}") from None


def split(arguments: Sequence[str]) -> Iterator[tuple[Flag, str, list[str]]]:
    """Each flag with the text of its value, and the words that it was given in."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, inline = argument.partition("=")
        if not (flag := FLAGS.get(name)):
            raise unknown(argument, [*FLAGS, "--help", "--version"])
        if equals:
            yield flag, inline, [argument]
        elif not flag.value:
            yield flag, "true", [argument]
        elif (text := next(remaining, None)) is not None:
            yield flag, text, [argument, text]
        else:
            raise UsageError(f"{name} needs a value")


def _read_arguments(arguments: Sequence[str]) -> dict[str, object]:
    given: dict[str, object] = {}
    patterns: list[object] = []
    for flag, text, _ in split(arguments):
        given[flag.name] = value = _convert(flag, text, flag.name)
        if flag.name == REPEATABLE and isinstance(value, tuple):
            patterns += value
            given[flag.name] = tuple(patterns)
    return given


def _read_milliseconds(environ: Mapping[str, str], provider: object) -> dict[str, object]:
    values: dict[str, object] = {}
    for variable, (setting, _) in MILLISECOND_VARIABLES.items():
        if provider not in CODEXES and setting != "progress_interval":
            continue
        text = environ.get(variable, "").strip()
        if text.isdecimal() and int(text) <= MAX_MILLISECONDS:
            least = 1 if setting == "init_timeout" else 0  # No start could meet a limit of 0.
            values[setting] = max(int(text), least) / 1000
        elif text:
            log(f"WARNING: {variable} must be a whole number of milliseconds; using the default")
    return values


def parse(arguments: Sequence[str], environ: Mapping[str, str]) -> Settings:
    """A flag that the provider would not obey is refused. Other providers' variables are not."""
    given = _read_arguments(arguments)
    provider = given.get("--provider", Settings.provider)
    values = _read_milliseconds(environ, provider)
    for flag in FLAGS.values():
        if flag.name in given:
            if provider not in flag.providers:
                takers = ", ".join(flag.providers)
                raise UsageError(f"{flag.name} is only for --provider {takers}; remove it")
            values[flag.setting] = given[flag.name]
        elif provider in flag.providers and (text := environ.get(flag.variable)):
            values[flag.setting] = _convert(flag, text, flag.variable)
    settings = Settings(**values)
    if problem := _conflict(settings, environ):
        raise UsageError(problem)
    return settings


def idle_flags(settings: Settings) -> list[str]:
    """A warning for each flag that the original also accepted, but that does nothing here."""
    given, warnings = vars(settings), []
    if "sandbox_mode" in given:
        warnings.append("--sandbox_mode has no effect; --max-sandbox limits what calls may ask for")
    if settings.transport == "stdio" and given.keys() & {"http_port", "http_runtime_idle_timeout"}:
        warnings.append("the HTTP daemon's flags have no effect without --transport http")
    return warnings


def _conflict(settings: Settings, environ: Mapping[str, str]) -> str | None:
    provider = settings.provider
    if settings.transport == "http" and provider in ("browser", "codex-legacy"):
        return f"--provider {provider} works only with --transport stdio"
    if settings.approval_policy == "on-failure" and provider != "codex-legacy":
        return "Codex has dropped --approval_policy on-failure; use on-request"
    if settings.model and settings.allowed_models and settings.model not in settings.allowed_models:
        return "--model must be one of --allowed-models"
    if len(settings.goal or "") > MAX_GOAL and provider == "codex":
        return f"--goal must be at most {MAX_GOAL} characters"
    if provider == "browser" and not settings.browser_lease_command:
        return "--provider browser needs --browser_lease_command"
    if provider == "browser" and settings.timeout and settings.timeout <= 19:
        return (
            "--timeout must be above 19 seconds for --provider browser, to leave time for a lease"
        )
    if not os.path.isabs(environ.get("XDG_STATE_HOME") or "/"):
        return "XDG_STATE_HOME must be an absolute path"
    return None
