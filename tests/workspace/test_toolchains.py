"""In a worktree, Python and Node run its code with the checkout's packages."""

import json
import os
import subprocess
import sys

import pytest

from mcp_agents.workspace import worktree_environment
from tests.support.checkouts import apply, branch_off, contents, sh, turn

# Build tools make an editable install in one of these ways.
HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "shop":
            return importlib.util.spec_from_file_location(name, SOURCE + "/shop/__init__.py")
sys.meta_path.insert(0, Finder)
"""


def activate_venv(project, venv, kind):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependency.py").write_text("")
    (packages / "hook.py").write_text(f"SOURCE = {str(project / 'src')!a}{HOOK}")
    (packages / "shop.pth").write_text("import hook" if kind == "hook" else str(project / "src"))
    (venv / "bin/check").write_text(
        f"#!/bin/sh\n'''exec' \"{venv}/bin/python\" \"$0\"\n' '''\n"
        "import dependency, shop.cart, shop._version; print(shop.cart.WHERE)"
    )
    (venv / "bin/check").chmod(0o755)
    os.environ.update(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{os.environ['PATH']}")
    return packages


@pytest.mark.parametrize(("place", "kind"), [(".venv", "path"), ("../env", "hook")])
async def test_python_imports_the_worktrees_code(project, place, kind):
    project = project.rename(project.with_name("shop"))  # A venv's scripts cannot quote a quote.
    sh(project, "printf '.venv/\n_version.py\n__pycache__/\n' >> .gitignore; mkdir src/shop")
    sh(project / "src/shop", """touch __init__.py _version.py; echo 'WHERE = "main"' > cart.py""")
    venv = (project / place).resolve()
    packages = activate_venv(project, venv, kind)
    assert sh(project, "check") == "main"
    worktree, inside, _ = await branch_off(project)
    variables, problems = await worktree_environment(worktree)
    await turn(inside, """echo 'WHERE = "worktree"' > src/shop/cart.py""", worktree)
    assert sh(inside, f"check; {venv}/bin/check", **variables) == "worktree\nworktree"
    if place == ".venv":
        assert sh(inside, ".venv/bin/check") == "worktree"
    assert not problems and sh(project, "check") == "main"
    assert (await apply(worktree)).changes == {"src/shop/cart.py": "modified"}
    gone = sh(inside, "rm -r src/shop; check 2>&1 || true", **variables)
    assert "ModuleNotFoundError" in gone

    (info := packages / "shop-1.dist-info").mkdir()
    (info / "WHEEL").write_text("Root-Is-Purelib: false\n")
    for editable, problem in ((False, "installed as a copy"), (True, "compiled parts")):
        install = {"url": project.as_uri(), "dir_info": {"editable": editable}}
        (info / "direct_url.json").write_text(json.dumps(install))
        assert problem in (await worktree_environment(worktree))[1][0]


async def test_node_imports_the_worktrees_packages_even_through_a_dependency(project):
    sh(
        project,
        r"""printf 'node_modules/\ndist/\n' >> .gitignore
        mkdir -p packages/{cart,tax,built/dist} node_modules/{@shop,runner} ../beside
        echo 'module.exports = "main"' | tee packages/{cart,tax}/index.js ../beside/index.js
        echo '{"main": "dist/index.js"}' > packages/built/package.json
        echo 'module.exports = name => require(name)' > node_modules/runner/index.js
        ln -s ../../packages/{cart,built} node_modules/@shop; ln -s "$PWD/packages/tax" node_modules
        ln -s ../../beside node_modules; ln -s circle node_modules/circle""",
    )
    before = contents(project)
    worktree, inside, _ = await branch_off(project)
    script = "sed -i.log s/main/worktree/ packages/*/index.js; echo >> node_modules/runner/index.js"
    await turn(inside, script, worktree)
    code = """console.log(...["@shop/cart", "tax", "beside"].map(require("runner")))"""
    assert sh(inside, f"node -e '{code}'") == "worktree worktree main"
    assert contents(project) == before
    sh(inside, "ln -s loop node_modules/loop")
    (problem,) = (await worktree_environment(worktree))[1]
    assert problem.endswith("packages/built.")
