"""What Python and Node need in order to run a worktree's code with the checkout's packages."""

import json
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import trio

from mcp_agents.workspace.files import as_text, folders_above, is_below, name_some
from mcp_agents.workspace.leftovers import Remade
from mcp_agents.workspace.shell import Command, Shell
from mcp_agents.workspace.worktrees import Worktree

_SEARCH_PATHS = "PATH", "PYTHONPATH", "NODE_PATH"
# Both commands share the disk's blocks where the file system can.
_COPY = ["cp", "-cRPp"] if sys.platform == "darwin" else ["cp", "-RPp", "--reflink=auto"]
LARGEST_SCRIPT = 64 << 10


def generated_in_packages(origin: Path, ignored: Collection[str]) -> set[str]:
    """What a build has put into Python packages: `_version.py`, extensions, translations."""
    files = [path for path in ignored if os.path.basename(path)[:1] not in ("", ".")]
    folders = {folder for path in files for folder in folders_above(path) if folder}
    packages = {folder for folder in folders if os.path.exists(origin / folder / "__init__.py")}
    return {path for path in files if is_below(path, packages)}


async def copy_into(worktree: Worktree, untracked: Collection[str], shell: Shell) -> None:
    """Give the worktree the checkout's installed packages.

    `untracked` has all that git does not track in the checkout, ignored or not.
    """
    origin, top = Path(worktree.origin), Path(worktree.path)
    folders = await trio.to_thread.run_sync(_package_folders, origin, untracked)
    copies = [folder for folder in folders if Path(folder).name == "node_modules"]
    for folder in copies:
        # A link would not do: Node resolves a package's imports from where it really lies.
        target = top / folder
        if target.parent.is_dir() and target.resolve() == target:
            target.mkdir(exist_ok=True)
            await shell.run(Command([*_COPY, f"{origin / folder}/.", str(target)], top))
            await trio.to_thread.run_sync(_repoint_links, origin, top, folder)
    venvs = [folder for folder in folders if (origin / folder / "pyvenv.cfg").exists()]
    await trio.to_thread.run_sync(_overlay_venvs, worktree, venvs)


def _package_folders(origin: Path, untracked: Collection[str]) -> list[str]:
    remade = Remade(origin)
    return sorted({folder for path in untracked if (folder := remade.folder_of(path))})


def _linked_packages(node_modules: Path) -> Iterator[Path]:
    packages = [*node_modules.glob("*"), *node_modules.glob("@*/*"), *node_modules.glob(".bin/*")]
    return (package for package in set(packages) if package.is_symlink())


def _repoint_links(origin: Path, top: Path, folder: str) -> None:
    """A link that is absolute, or that leaves the checkout, would lead astray in the copy."""
    for link in _linked_packages(top / folder):
        meant = (origin / link.relative_to(top)).resolve()
        if meant.is_relative_to(origin):
            meant = top / meant.relative_to(origin)
        if link.resolve() != meant and link.parent.resolve() == link.parent:
            link.unlink()
            link.symlink_to(meant)


def _sitecustomize(worktree: Worktree) -> Path:
    script = worktree.support / "sitecustomize.py"
    if not script.exists():
        source = Path(__file__).with_name("redirect_imports.py").read_text()
        worktree.support.mkdir(exist_ok=True)
        script.write_text(f"{source}\n\nredirect({worktree.origin!a}, {worktree.path!a})\n")
    return script


def _overlay_venvs(worktree: Worktree, venvs: list[str]) -> None:
    script = _sitecustomize(worktree)
    for folder in venvs:
        target = Path(worktree.path, folder)
        if not os.path.lexists(target) and target.resolve() == target:
            _overlay_venv(Path(worktree.origin, folder), target, script)


def _overlay_venv(venv: Path, overlay: Path, script: Path) -> None:
    """An empty environment that imports from `venv`, for whatever names `.venv/bin/pytest`."""
    (overlay / "bin").mkdir(parents=True)
    (overlay / ".gitignore").write_text("*\n")
    shutil.copyfile(venv / "pyvenv.cfg", overlay / "pyvenv.cfg")
    for packages in venv.glob("lib/*/site-packages"):
        own = overlay / packages.relative_to(venv)
        own.mkdir(parents=True)
        (own / "mcp-agents.pth").write_text(
            f"import runpy, site; site.addsitedir({str(packages)!a}); "
            f"runpy.run_path({str(script)!a})\n"
        )
    for program in venv.glob("bin/*"):
        copy = overlay / "bin" / program.name
        if program.is_symlink() or not program.is_file():
            copy.symlink_to(program.resolve())
        elif program.stat().st_size > LARGEST_SCRIPT and not program.name.startswith("python"):
            copy.symlink_to(program)
        else:  # Python finds its environment from where it lies, and a script names its Python.
            content = program.read_bytes()
            if b"\0" not in content:
                content = content.replace(os.fsencode(venv), os.fsencode(overlay))
            copy.write_bytes(content)
            shutil.copymode(program, copy)


async def worktree_environment(worktree: Worktree) -> tuple[dict[str, str], list[str]]:
    """The variables with which commands run the worktree's code, and where they still would not.

    Both the agent and the caller must be told those sentences.
    """
    return await trio.to_thread.run_sync(_environment, worktree)


def _environment(worktree: Worktree) -> tuple[dict[str, str], list[str]]:
    origin, top = Path(worktree.origin), Path(worktree.path)

    def counterpart(entry: str) -> str:
        if not os.path.isabs(entry):
            return entry
        real = Path(entry).resolve()
        if real.is_relative_to(origin) and not real.is_relative_to(top):
            moved = top / real.relative_to(origin)
            return str(moved) if moved.exists() else entry
        return entry

    variables = {}
    for name in (*_SEARCH_PATHS, "VIRTUAL_ENV"):
        value = os.environ.get(name, "")
        if (moved := os.pathsep.join(map(counterpart, value.split(os.pathsep)))) != value:
            variables[name] = moved
    if "VIRTUAL_ENV" in variables:  # Otherwise uv would install every package in the overlay.
        variables["UV_NO_SYNC"] = "1"
    problems = []
    try:
        inherited = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        entries = str(_sitecustomize(worktree).parent), inherited
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, entries))
    except OSError as error:
        problems.append(
            f"Python may import the main checkout's code, not the worktree's ({error})."
        )
    problems += _python_problems(origin)
    problems += _node_problems(top)
    return variables, [as_text(problem) for problem in problems]


def _python_problems(origin: Path) -> Iterator[str]:
    if not (prefix := os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")):
        return
    for note in Path(prefix).glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            install = json.loads(note.read_bytes())
            source = Path(unquote(urlsplit(install["url"]).path)).resolve()
            if "dir_info" not in install or not source.is_relative_to(origin):
                continue
            name = note.parent.name.partition("-")[0]
            if not install["dir_info"].get("editable"):
                yield (
                    f"The Python package {name} is installed as a copy, so tests that import it "
                    "may not run this worktree's code. Put its source folder first on PYTHONPATH."
                )
            elif b"Root-Is-Purelib: false" in note.with_name("WHEEL").read_bytes():
                yield (
                    f"The compiled parts of the Python package {name} were built from the main "
                    "checkout. Tests do not run this worktree's C or Rust until it is built here."
                )


def _node_problems(top: Path) -> Iterator[str]:
    unbuilt = []
    for link in _linked_packages(top / "node_modules"):
        package = link.resolve()
        if package.is_relative_to(top) and "node_modules" not in package.relative_to(top).parts:
            with suppress(OSError, ValueError, KeyError, TypeError):
                main = json.loads((package / "package.json").read_bytes())["main"]
                if not (package / main).parent.exists():
                    unbuilt.append(str(package.relative_to(top)))
    if unbuilt:
        yield (
            "These Node packages have not been built in this worktree, so importing them fails "
            f"until they are: {name_some(unbuilt)}."
        )
