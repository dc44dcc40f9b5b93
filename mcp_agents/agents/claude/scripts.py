"""Finds the files that Claude Code runs by itself, so that no turn can change them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_agents.agents.claude.user import HELPERS, Source

_INTERPRETER = re.compile(r"(ba|z|da)?sh|python[\d.]*|node|bun|deno|tsx|ruby|perl|uv|source|\.")


def named_in(source: Source, folders: Sequence[Path]) -> Iterator[Path]:
    """The files that Claude Code runs by itself because these settings name them."""
    groups = [group for event in source.known.hooks.values() for group in event]
    commands: list[object] = [hook.command_line for group in groups for hook in group.hooks]
    commands += [source.raw.get(key) for key in HELPERS]
    for key in ("statusLine", "fileSuggestion"):
        if isinstance(setting := source.raw.get(key), dict):
            commands.append(setting.get("command"))
    for command in commands:
        for word in _programs(command) if isinstance(command, str) else ():
            for folder in folders:
                relative = re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?", ".", word)
                path = folder / os.path.expanduser(os.path.expandvars(relative))
                if os.path.isfile(path):
                    yield Path(os.path.normpath(path))


def _programs(command: str) -> Iterator[str]:
    """The words of a shell command that may be run, as opposed to the files that it works on."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    is_program = True
    with suppress(ValueError):  # The shell would not run the rest either.
        for word in words:
            if not word.strip("();|&"):
                is_program = True
            elif is_program:
                yield word
                leads_on = word.startswith("-") or "=" in word or word in ("run", "env", "exec")
                is_program = leads_on or bool(_INTERPRETER.fullmatch(os.path.basename(word)))
