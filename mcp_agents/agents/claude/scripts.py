"""Finds the files that Claude Code runs by itself, so that no turn can change them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_agents.agents.claude.user import HELPERS, Source

# After one of these programs or keywords, the next word may be a program too.
_LAUNCHER = re.compile(
    r"(ba|z|da)?sh|python[\d.]*|node|bunx?|deno|tsx|ts-node|ruby|perl|php|pwsh|source|\."
    r"|uvx?|npx|pnpm|yarn|poetry|pipenv|run|exec|env|command|nice|nohup|time|timeout|sudo|xargs"
    r"|if|then|elif|else|while|until|do|!|\{"
)
_OPTION = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?", re.DOTALL)  # The last kind is as in `timeout 5s`.
_PROJECT = re.compile(r"\$\{?CLAUDE_PROJECT_DIR(:-[^}]*)?\}?|\$\(git rev-parse --show-toplevel\)")


def named_in(source: Source, folders: Sequence[Path]) -> Iterator[Path]:
    """The scripts that these settings name. A relative one may start at any of `folders`."""
    groups = [group for event in source.known.hooks.values() for group in event]
    commands: list[object] = [hook.command_line for group in groups for hook in group.hooks]
    commands += [source.raw.get(key) for key in HELPERS]
    for key in ("statusLine", "fileSuggestion"):
        if isinstance(setting := source.raw.get(key), dict):
            commands.append(setting.get("command"))
    names = [str(env.get("CLAUDE_ENV_FILE", "")) for env in (os.environ, source.known.env)]
    for command in commands:
        if isinstance(command, str):
            names += _programs(_PROJECT.sub(".", command))
    paths = (os.path.join(folder, name) for name in names for folder in folders)
    return (Path(os.path.normpath(path)) for path in paths if os.path.isfile(path))


def _programs(command: str) -> Iterator[str]:
    """The words of a shell command that may be run, as opposed to the files that it works on."""
    one_line = command.replace("\\\n", " ").replace("\n", "\n;")
    words = shlex.shlex(one_line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    is_program, previous, folder = True, "", ""
    with suppress(ValueError):  # The shell would not run the rest either.
        for word in words:
            path = os.path.join(folder, os.path.expanduser(os.path.expandvars(word)))
            if not word.strip("();|&"):
                is_program = True
            elif previous == "cd":
                folder = path
            elif is_program and re.fullmatch(r"-[a-z]*c", previous):  # As in `sh -c COMMAND`.
                yield from (os.path.join(folder, inner) for inner in _programs(word))
            elif is_program:
                yield from {path, word}  # A `cd` may have failed, or ended with its subshell.
                name = os.path.basename(word)
                is_program = bool(_LAUNCHER.fullmatch(name) or _OPTION.fullmatch(word))
            previous = word
