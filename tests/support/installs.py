"""From an install to a first answer, in an empty HOME outside the checkout: `make installs`.

It installs the last commit four ways, and needs the package index, so it is not in the suite.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from tests.support.first_calls import claude_asks_codex, codex_asks_claude
from tests.support.world import REPOSITORY, open_world


def run(*argv, **env):
    """Installers keep the caller's environment, which says where the package index is."""
    subprocess.run(list(map(str, argv)), env=os.environ | env, cwd="/", check=True)


def with_pip(world, uv, source):
    run(sys.executable, "-m", "venv", venv := world.home / "venv")
    run(venv / "bin/pip", "install", "--quiet", source)
    return venv / "bin"


def with_uv(world, uv, source):
    places = {"UV_TOOL_DIR": str(world.home / "tools"), "UV_TOOL_BIN_DIR": str(world.home / "bin")}
    run(uv, "tool", "install", "-q", "--compile-bytecode", "-p", sys.executable, source, **places)
    return world.home / "bin"


async def first_answers(world, program):
    for command in ("setup", "doctor"):
        done = await world.run(program, command)
        assert done.returncode == 0, done
    assert str(program) in (world.home / ".claude.json").read_text()
    await claude_asks_codex(world)
    await codex_asks_claude(world)


def main(uv):
    url = f"git+{REPOSITORY.as_uri()}"
    with tempfile.TemporaryDirectory() as built:
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", built, url)
        for install in (with_pip, with_uv):
            for source in (next(Path(built).glob("*.whl")), url):
                with open_world() as world:
                    (world.bin / "mcp-agents").unlink()
                    trio.run(first_answers, world, install(world, uv, source) / "mcp-agents")
                print(f"ok: {install.__name__} {source}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
