"""The files that git would run or obey in a checkout. Clients and shells call git unasked."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_agents import layout, user_files

CONFIG_BYTES = 1 << 20
_SECTION = re.compile(r'\s*\[([\w-]+)(?:"[^"]*"|[^]"])*\]')
_SETTING = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|([^#;]*))')


def guarded_in(top: Path) -> Iterator[Path]:
    """Git obeys a submodule's config whenever it looks at the checkout above it."""
    yield top / ".git"
    yield from _named_by_config(top)
    listing = top / ".gitmodules"
    if os.path.isfile(listing):
        yield listing  # Otherwise one turn could take a submodule out of the next turn's guard.
        paths = (value for key, value in _settings(listing) if key == "submodule.path")
        for inner in {(top / path).resolve() for path in paths}:
            if top in inner.parents and layout.is_checkout(inner):
                yield from guarded_in(inner)


def _named_by_config(top: Path) -> Iterator[Path]:
    """Hooks and included settings are often kept among a project's own files."""
    unread = [layout.common_git_dir(top) / "config", *user_files.git_configs()]
    included: set[Path] = set()
    while unread:
        file = unread.pop()
        for key, value in _settings(file):
            if key in ("include.path", "includeif.path"):
                if (named := _path(file.parent, value).resolve()) not in included:
                    included.add(named)
                    unread.append(named)
            elif key == "core.hookspath" and not top.is_relative_to(hooks := _path(top, value)):
                # Husky's hooks, in `.husky/_`, run the scripts in the folder above them.
                yield hooks.parent if hooks.parts[-2:] == (".husky", "_") else hooks
            elif key == "core.fsmonitor" and os.path.isfile(program := _path(top, value)):
                yield program
    yield from included


def _path(folder: Path, value: str) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(value)))


def _settings(file: Path) -> Iterator[tuple[str, str]]:
    """Each as "section.key" and its value, with no subsection. Git itself would cost a process."""
    text = section = ""
    if os.path.isfile(file):  # Reading a named pipe would never end.
        with suppress(OSError), file.open("rb") as config:
            text = os.fsdecode(config.read(CONFIG_BYTES)).removeprefix("\ufeff")
    for line in text.splitlines():
        if header := _SECTION.match(line):
            section, line = header[1], line[header.end() :]
        if "\0" not in line and (setting := _SETTING.match(line)):
            key, quoted, plain = setting.groups("")
            if value := quoted or plain.strip():
                yield f"{section}.{key}".lower(), value
