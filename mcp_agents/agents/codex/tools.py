"""A folder of programs that stands first on the PATH of Codex's commands.

Codex keeps `apply_patch` in its home, which commands cannot see.
"""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from mcp_agents import children, state

# Codex runs git outside its sandbox, so this subfolder gives it one that no turn can have written.
UNSANDBOXED = "unsandboxed"
FIRST_TO_HIDE_MANY_FILES = (0, 177)
# An older Codex gives bubblewrap one descriptor for all the files that it hides. Bubblewrap closes
# it after the first, and fails on the second. This gives each file a descriptor of its own.
BWRAP = """#!BASH -p
words=()
while (($#)) && [[ $1 != -- ]]; do
    if [[ $1 == --ro-bind-data ]]; then
        exec {empty}</dev/null
        words+=("$1" "$empty")
        shift 2
    else
        words+=("$1")
        shift
    fi
done
exec BWRAP "${words[@]}" "$@"
"""


def fill(folder: Path, home: Path, version: tuple[int, ...]) -> Path | None:
    """Call this just after Codex has started in `home`. Returns its native program, if found."""
    program = _native_program(home)
    path = os.pathsep.join(children.trusted_path())
    bwrap = shutil.which("bwrap", path=path)
    if program:
        bwrap = bwrap or str(program.parent.parent / "codex-resources/bwrap")
        for name in ("apply_patch", "applypatch"):
            (folder / name).symlink_to(program)
    if git := shutil.which("git", path=path):
        state.private_dir(folder / UNSANDBOXED)
        (folder / UNSANDBOXED / "git").symlink_to(git)
    bash = shutil.which("bash", path=path)
    if version < FIRST_TO_HIDE_MANY_FILES and sys.platform == "linux" and bwrap and bash:
        script = BWRAP.replace("BASH", bash, 1).replace("exec BWRAP", f"exec {shlex.quote(bwrap)}")
        state.write_atomically(folder / "bwrap", os.fsencode(script), 0o700)
    return program


def _native_program(home: Path) -> Path | None:
    """Each Codex that starts makes a link to itself, so the newest is ours."""
    links = []
    for link in home.glob("tmp/arg0*/*/apply_patch"):
        with suppress(OSError):
            links.append((link.lstat().st_mtime_ns, link.readlink()))
    return max(links)[1] if links else None
