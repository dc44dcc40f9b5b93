"""The user's skills: which are switched off, and how Claude Code reaches those of a project."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_agents import state
from mcp_agents.agents.claude import user
from mcp_agents.agents.claude.setup import Setup
from mcp_agents.errors import ToolError

OUR_SKILLS = "mcp-agents-"
FRONT_MATTER_SIZE = 16 << 10
# YAML lets a key be quoted, and stand on a line of its own or in braces.
_HOOKS = re.compile(r"""^["']?hooks["']?\s*:.*(\n([\s#].*)?)*""", re.MULTILINE)
_HOOK_EVENT = re.compile(r"""(?:^|[{,])\s*["']?([A-Z][a-z]+[A-Za-z]*)["']?\s*:""", re.MULTILINE)


def _trees(setup: Setup) -> list[Path]:
    """The project's .claude folders that count."""
    trees = [folder / ".claude" for folder in setup.folders]
    return [tree for tree in trees if not user.is_config_dir(tree)]


def plugins(setup: Setup) -> Iterator[tuple[str, str]]:
    """Each plugin that is kept among the skills, by its own name and by that of its folder."""
    for tree in (user.config_dir(), *_trees(setup)):
        for manifest in tree.glob("skills/*/.claude-plugin/plugin.json"):
            name = folder_name = manifest.parents[1].name
            with suppress(ToolError):  # Claude Code cannot load it either.
                name = user.read_object(manifest).get("name", name)
            yield name, folder_name


def unwanted(setup: Setup) -> dict[str, str]:
    """The names of the skills that a turn must not have, each with the reason."""
    reasons = {}
    for tree in (user.config_dir(), *_trees(setup)):
        for name, file in _skills_in(tree):
            if name.startswith(OUR_SKILLS):
                reasons[name] = "it would delegate again"
            elif not _hook_events(file) <= set(user.GUARD_EVENTS):
                reasons[name] = "it has hooks that are not guards"
    return reasons


def _skills_in(tree: Path) -> Iterator[tuple[str, Path]]:
    for file in tree.glob("skills/*/SKILL.md"):
        yield file.parent.name, file
    for file in tree.glob("commands/**/*.md"):  # A command is a skill in one file.
        yield ":".join(file.relative_to(tree / "commands").with_suffix("").parts), file


def _hook_events(skill: Path) -> set[str]:
    with suppress(OSError):
        if skill.is_file():
            with skill.open(encoding="utf-8-sig", errors="replace") as file:
                front_matter = file.read(FRONT_MATTER_SIZE).partition("\n---")[0]
            if hooks := _HOOKS.search(front_matter):
                return set(_HOOK_EVENT.findall(hooks[0]))
    return set()


def make_stand_in(setup: Setup) -> Path:
    """A folder that Claude Code takes for the project's, with its skills but not its settings.

    It is named after its links and outlives the turn, because a thread remembers a skill's path.
    """
    links = {
        Path(tree.name, name, entry.name): entry
        for tree in _trees(setup)
        for name in user.TREES
        for entry in tree.glob(f"{name}/*")
    }
    folder = user.stand_ins_dir() / state.digest(repr(sorted(links.items())))[:16]
    state.private_dir(folder)
    for name in user.PROJECT_FILES:  # Claude Code saves there what a person allows at a terminal.
        (folder / ".claude" / name).unlink(missing_ok=True)
    for link, target in links.items():
        state.private_dir(folder / link.parent)
        with suppress(FileExistsError):
            (folder / link).symlink_to(target)
    return folder


def sweep_stand_ins() -> None:
    """Remove those of projects and worktrees that are gone."""
    for folder in user.stand_ins_dir().glob("*"):
        links = [path for path in folder.glob(".claude/*/*") if path.is_symlink()]
        if links and not any(map(os.path.exists, links)):
            shutil.rmtree(folder, ignore_errors=True)
