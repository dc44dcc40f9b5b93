"""In a worktree's commands, Python imports from the worktree what it would from the checkout.

This file is never imported. A copy of it, followed by a call of `redirect`, is the `sitecustomize`
of those commands. It runs in the project's Python, which may be as old as 3.6.
"""

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # To import `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

INSTALLED = "site-packages", "dist-packages"


def is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


class Redirector:
    """It overrules the import hooks of editable installs, whichever tool made them."""

    def __init__(self, checkout: str, worktree: str) -> None:
        self.checkout, self.worktree = checkout, worktree
        self.python = os.path.realpath(sys.base_prefix)

    def counterpart(self, path: str) -> str:
        real = os.path.realpath(path)
        if not is_within(real, self.checkout) or self.is_foreign(real):
            return path
        return self.worktree + real[len(self.checkout) :]

    def is_foreign(self, real: str) -> bool:
        """Whether it only lies in the checkout: as part of Python, a package or another project."""
        while real != self.checkout:
            if real in (self.worktree, self.python) or os.path.basename(real) in INSTALLED:
                return True
            if os.path.exists(real + "/pyvenv.cfg"):
                return True
            copy = self.worktree + real[len(self.checkout) :]
            if os.path.exists(real + "/.git") and not os.path.exists(copy):
                return True
            real = os.path.dirname(real)
        return False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        # A hook that comes before us, as pytest's does, has had its turn.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in later:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                return self.moved(spec)
        return None

    def moved(self, spec: "Any") -> "Any":
        if not spec.has_location:
            folders = list(spec.submodule_search_locations or ())
            moved = [self.counterpart(each) if os.path.isabs(each) else each for each in folders]
            if moved != folders:
                spec.submodule_search_locations = moved
            return spec
        file = self.counterpart(spec.origin)
        if file == spec.origin:
            return spec
        if not os.path.exists(file):
            message = f"{spec.name} is only in the main checkout; this worktree has no {file}"
            raise ModuleNotFoundError(message, name=spec.name)
        from importlib.util import spec_from_file_location

        return spec_from_file_location(spec.name, file)


def redirect(checkout: str, worktree: str) -> None:
    if not any(getattr(finder, "worktree", None) == worktree for finder in sys.meta_path):
        redirector = Redirector(checkout, worktree)
        sys.path[:] = map(redirector.counterpart, sys.path)
        sys.meta_path.insert(0, redirector)
    if __name__ == "sitecustomize":
        run_hidden_sitecustomize()


def run_hidden_sitecustomize() -> None:
    """Debian and Homebrew have one of their own."""
    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        module = type(sys)(spec.name)
        module.__file__ = spec.origin
        spec.loader.exec_module(module)
