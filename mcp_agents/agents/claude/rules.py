"""The ways in which Claude's settings spell a path.

In a permission rule such as `Read(...)`, `//a` is absolute, `~/a` starts at HOME, `/a` starts at
the settings' own folder, and `a` or `./a` starts at the working folder. The rest is as in a
.gitignore. In the lists under `sandbox`, `/a` is absolute and `a` starts at the settings' folder.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_agents.agents.terms import Denial

_PATH_RULE = re.compile(r"(Read|Edit|Write|NotebookEdit)\((.+)\)", re.DOTALL)
_WILDCARD = re.compile(r"[][*?\\]")


def spell(path: str | Path) -> str:
    """An absolute path for a rule that denies.

    The sandbox drops a rule that has an escaped wildcard, so `?` stands for each such character.
    """
    return "/" + _WILDCARD.sub("?", str(path)).rstrip("/")


def deny(tool: str, folder: str | Path, pattern: str = "") -> list[str]:
    """The rules that keep a tool from a path, and from all that is below it."""
    if pattern := re.sub(r"\\[][*?\\]", "?", pattern).strip("/"):
        return [f"{tool}({spell(folder)}/{pattern})"]
    return [f"{tool}({spell(folder)})", f"{tool}({spell(folder)}/**)"]


def anchor(rule: str, base: Path) -> str:
    """The same rule, for a file of settings that is not in `base`."""
    found = _PATH_RULE.fullmatch(rule)
    if found and found[2].startswith("/") and not found[2].startswith("//"):
        return f"{found[1]}({spell(base)}{found[2]})"
    return rule


def sandbox_path(text: str, base: Path) -> str:
    path = os.path.join(base, os.path.expanduser(text.removesuffix("/**")))
    return "/" + os.path.normpath(path).lstrip("/")


def _denial(start: Path, pattern: str) -> Denial:
    """As much of the pattern as has no wildcard becomes a part of the folder."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    while parts and not _WILDCARD.search(parts[0]):
        start /= parts.pop(0)
    return Denial(os.path.normpath(start), "/".join(parts))


def rule_denials(rule: str, base: Path, folders: Sequence[Path], tool: str) -> Iterator[Denial]:
    """What a rule for `tool` covers in the working `folders`. Exceptions (`!a`) lift nothing."""
    found = _PATH_RULE.fullmatch(rule.strip())
    if not found or found[1] != tool or found[2].startswith("!"):
        return
    pattern = re.sub(r"\\([()])", r"\1", found[2])
    pattern = pattern.removesuffix("**") if pattern.endswith("/**") else pattern
    for prefix, start in (("//", Path("/")), ("~/", Path.home()), ("/", base)):
        if pattern.startswith(prefix):
            yield _denial(start, pattern.removeprefix(prefix))
            return
    pattern = pattern.removeprefix("./").rstrip("/")
    if "/" not in pattern and pattern not in ("", ".", ".."):
        pattern = f"**/{pattern}"
    for folder in folders:
        is_covered = pattern.startswith("**/") and not set(folders).isdisjoint(folder.parents)
        if not is_covered:
            yield _denial(folder, pattern)


def sandbox_denial(text: str, base: Path) -> Denial:
    if text.startswith("~"):
        return _denial(Path.home(), text[1:].removesuffix("/**"))
    return _denial(Path("/") if text.startswith("/") else base, text.removesuffix("/**"))


def excepting(denial: Denial, allowed: Sequence[Path]) -> Iterator[Denial]:
    """`denial`, less the paths that `allowRead` opens again. Each other entry is then named."""
    folder = Path(denial.folder)
    if denial.pattern or not any(path.is_relative_to(folder) for path in allowed):
        yield denial
    elif folder not in allowed:
        with suppress(OSError):  # What we cannot list, a command cannot either.
            for entry in sorted(folder.iterdir()):
                yield from excepting(Denial(str(entry)), allowed)
