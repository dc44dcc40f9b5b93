import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from tests.support.world import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
PRODUCT, DEVELOPMENT = ("mcp_agents", "supervisors"), ("tests", "bench", "docs", "examples")
DISTRIBUTIONS = packages_distributions()


def name_in(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def imported_by(folders):
    """The distributions that the code in those folders imports from."""
    modules = set()
    for path in (path for folder in folders for path in (REPOSITORY / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    foreign = modules - {*sys.stdlib_module_names, *PRODUCT, *DEVELOPMENT}
    return {name_in(DISTRIBUTIONS.get(module, [module])[0]) for module in foreign}


def test_the_product_declares_exactly_what_it_imports():
    assert imported_by(PRODUCT) == set(map(name_in, PROJECT["dependencies"]))


def test_the_tests_declare_what_they_import():
    declared = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]
    assert imported_by(DEVELOPMENT) <= set(map(name_in, declared))


@pytest.mark.parametrize("name", ["hypercorn", "mcp", "mcp-types"])
def test_what_we_reach_into_is_held_to_one_minor_version(name):
    (requirement,) = [each for each in PROJECT["dependencies"] if name_in(each) == name]
    major, minor = re.search(r">=(\d+)\.(\d+)", requirement).groups()
    assert requirement.endswith(f",<{major}.{int(minor) + 1}")
