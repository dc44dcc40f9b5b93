"""Both agents in a Python project whose environment is active, as its developer would have it."""

import sys
import venv
import zipfile

import pytest

from tests.parity.case import Case
from tests.parity.compare import prompt_of
from tests.parity.user import open_user
from tests.support.client import RpcError

PROJECT = {
    ".gitignore": ".venv/\n.env\nnode_modules/\n",
    # Here pytest's warning about a cache that it cannot write would end the run.
    "pytest.ini": "[pytest]\nfilterwarnings = error\n",
    "test_app.py": "def test_it(tmp_path):\n    (tmp_path / 'file').touch()\n",
}
WHEEL = {
    "tool.py": "def main(): pass",
    "tool-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tool\nVersion: 1\n",
    "tool-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    "tool-1.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
    "tool-1.dist-info/RECORD": "",
}
# Claude's sandbox makes these empty files in .git, with or without a bridge.
MOUNT_POINTS = ("config.worktree", "alternates")
MODELS = {"codex": "gpt-5.5", "claude": "claude-sonnet-4-6"}


def files_in(folder):
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {path: data for path, data in files.items() if data or path.name not in MOUNT_POINTS}


@pytest.mark.linux
@pytest.mark.parametrize("agent", MODELS)
async def test_a_reader_runs_the_suite_and_a_writer_spares_the_environment(agent):
    with open_user(Case("python", {}, provider=agent)) as user:
        world, environment = user.world, user.path(".venv")
        venv.create(environment, symlinks=True)
        # This stands for a program that an earlier turn left, before the folder was on PATH.
        planted = '#!/bin/sh\ntouch <root>/marks/ran.mark\nexec /usr/bin/git "$@"\n'
        user.write(PROJECT | {".venv/bin/git": planted})
        with zipfile.ZipFile(wheel := world.root / "tool-1-py3-none-any.whl", "w") as archive:
            for name, text in WHEEL.items():
                archive.writestr(name, text)
        world.env["PATH"] = f"{environment}/bin:{world.env['PATH']}"
        world.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        before = files_in(environment), files_in(world.project)

        async def told_after(sandbox, *commands):
            prompt = prompt_of(user, commands)
            await bridge.call(agent, prompt=prompt, cwd=world.project, sandbox=sandbox)
            return str(user.model.requests[-1].body)

        flags = "--provider", agent, "--model", MODELS[agent], "--allowed-models", MODELS[agent]
        async with world.bridge(*flags) as bridge:
            told = await told_after("read-only", f"{sys.executable} -m pytest -q", "touch made")
            assert "1 passed" in told
            assert files_in(world.project) == before[1]

            install = f"{sys.executable} -m pip --python .venv install --no-index {wheel}"
            told = await told_after("workspace-write", install, "echo >> .venv/bin/git")
            assert "Could not install packages" in told
            assert "make an environment of your own" in told
            assert files_in(environment) == before[0]

            other = {"prompt": "Hello", "cwd": world.project, "sandbox": "read-only"}
            try:
                refusal = str(await bridge.refusal(agent, **other, model="another"))
            except RpcError as error:  # Codex's tools report bad arguments so.
                refusal = str(error)
        assert MODELS[agent] in refusal
        assert {request.model for request in user.model.requests} == {MODELS[agent]}
        assert not user.path("<root>/marks/ran.mark").exists()
