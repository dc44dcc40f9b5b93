"""What a turn is held to. The bridge works it out once, and every agent enforces the same."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

AS_CONFIGURED = "as-configured"  # The CLI runs as its user has set it up, in no sandbox of ours.


class Denial(Struct, frozen=True, order=True):
    """Files that the user forbade agents to read, and all that is below them.

    `folder` is a literal path. `pattern` starts there and has git's wildcards, where `**/` is any
    number of folders and a backslash makes the next character literal. "" means `folder` itself.
    """

    folder: str
    pattern: str = ""

    def covers(self, path: str | Path) -> bool:
        return _expression(self).match(f"{path}/") is not None


_GLOB_PART = re.compile(r"\\.|(?<![^/])\*\*/|(?<![^/])\*\*$|\*+|\?|\[[!^]?.[^]]*\]|.", re.DOTALL)


@functools.lru_cache(maxsize=1024)
def _expression(denial: Denial) -> re.Pattern[str]:
    expression = re.escape(denial.folder.rstrip("/") + "/")
    if pattern := denial.pattern.strip("/"):
        expression += "".join(map(_translate, _GLOB_PART.findall(pattern))) + "/"
    return re.compile(expression, re.DOTALL)


def _translate(part: str) -> str:
    if part == "**/":
        return "(?:.*/)?"
    if part.startswith("*"):
        return "[^/]*"
    if part == "?":
        return "[^/]"
    if part.startswith("[") and len(part) > 1:
        negated = part[1] in "!^"
        members = ""
        for low, high in re.findall("(?s)(.)(?:-(.))?", part[2:-1] if negated else part[1:-1]):
            # To git, a range that runs backwards has only its first character.
            members += re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
        return f"[^/{members}]" if negated else f"[{members}]"
    return re.escape(part[-1])


class Restrictions(Struct, frozen=True, kw_only=True):
    """What one agent's installation and settings demand of every agent."""

    secrets: Sequence[Path] = ()  # These files and folders may hold its login. They may be absent.
    secret_variables: Sequence[str] = ()
    denials: Sequence[Denial] = ()
    # From a project's folder, the agent would load or run what has one of these relative paths.
    guarded_names: Sequence[str] = ()
    guarded_paths: Sequence[Path] = ()  # It would do the same with these, in any project.
    # It obeys these projects' settings unasked, so those are guarded. Only a writable turn asks.
    find_trusted_projects: Callable[[], Sequence[Path]] = tuple


class Terms(Struct, frozen=True, kw_only=True):
    """Only `sandbox` and the folders apply under `danger-full-access` and `AS_CONFIGURED`.

    The agent adds what its own user's settings allow in `workspace-write`, and forbid in any mode.
    """

    sandbox: str
    cwd: Path
    top: Path  # The top of the checkout that holds `cwd`, or else `cwd`.
    # Where `top` is a linked worktree, this is the checkout whose trust and local settings apply.
    origin: Path | None = None
    project: Path  # The calling client runs here.
    hidden: Sequence[Path] = ()  # These real paths exist, and none is inside another.
    hidden_variables: Sequence[str] = ()
    denials: Sequence[Denial] = ()  # They bind the agent's file tools as well as its commands.
    guarded_names: Sequence[str] = ()  # They stay read-only in each writable folder.
    guarded_paths: Sequence[Path] = ()  # They stay read-only too, and may lie anywhere or nowhere.
    environment: dict[str, str] = {}  # Commands get these variables, such as a worktree's PATH.
    notes: Sequence[str] = ()  # The agent is told these sentences too.

    @property
    def is_confined(self) -> bool:
        return self.sandbox in ("read-only", "workspace-write")

    def may_read(self, path: Path) -> bool:
        """Ask this before reading a file on the agent's behalf."""
        spellings = {path, path.resolve()}
        if any(each.is_relative_to(secret) for each in spellings for secret in self.hidden):
            return False
        return not any(denial.covers(each) for each in spellings for denial in self.denials)

    def command_variables(self, own: Mapping[str, object]) -> dict[str, str]:
        """The variables that the bridge sets for commands. `own` has those that the user sets."""
        if self.sandbox != "read-only":
            return dict(self.environment)
        # These tools can fail when their cache in the project cannot be written.
        options = f"-o cache_dir=$TMPDIR/pytest {own.get('PYTEST_ADDOPTS', '')}".strip()
        caches = {"PYTEST_ADDOPTS": options, "RUFF_NO_CACHE": "true", "MYPY_CACHE_DIR": os.devnull}
        return caches | self.environment

    def guarded_in(self, folder: Path) -> list[Path]:
        """What stays read-only when `folder` is writable. It may be all of `folder`."""
        paths = {folder / name for name in self.guarded_names}
        paths |= {path for path in self.guarded_paths if path.is_relative_to(folder)}
        return sorted(path for path in paths if paths.isdisjoint(path.parents))

    def briefing(self, *, network: bool | list[str] = False, writable: Sequence[Path] = ()) -> str:
        """What the agent is told. `writable` has the folders that the user allowed beside `cwd`."""
        sentences = [
            "Another coding agent gave you this task and sees only your final message, so make "
            "that complete. Do not hand the task on to another agent."
        ]
        if self.sandbox == "read-only":
            sentences.append("You may read files and run commands, but write only in $TMPDIR.")
        elif self.sandbox == "workspace-write":
            folders = ", ".join(map(str, (self.cwd, *writable)))
            sentences.append(
                f"You may write only in {folders} and $TMPDIR. Agent, editor and shell settings "
                "there are read-only, and so is each virtual environment or other folder on PATH: "
                "to install packages, make an environment of your own."
            )
        if self.is_confined:
            sentences.append("You cannot commit, as .git is read-only. " + _network(network))
        else:
            sentences.append("Your commands run without a sandbox.")
        sentences.append("Every server or process that you start is stopped when your turn ends.")
        return " ".join([*sentences, *self.notes])


def _network(network: bool | list[str]) -> str:
    if network is True:
        return "Commands can use the network."
    if network:
        return f"Commands can reach only these hosts: {', '.join(network)}."
    return "Commands have no network."
