"""Where git, shells and the system look for the user's own settings.

A variable can move each of these. The usual place is always listed too, because the user's shell
may lack a variable that the bridge has. Any of the files may be absent.
"""

import os
from pathlib import Path

_BASH = (".bashrc", ".bash_profile", ".bash_login", ".profile")
_ZSH = (".zshenv", ".zprofile", ".zshrc", ".zlogin")
_RUN_FROM_CONFIG_HOME = ("git", "fish", "direnv", "systemd", "autostart")


def _places(usual: Path, variable: str) -> list[Path]:
    chosen = Path(os.environ.get(variable, ""))
    if not chosen.is_absolute() or chosen in (usual, Path(os.devnull)):
        return [usual]
    return [usual, chosen]


def _in_config_homes(*names: str) -> list[Path]:
    homes = _places(Path.home() / ".config", "XDG_CONFIG_HOME")
    return [home / name for home in homes for name in names]


def git_configs() -> list[Path]:
    return [
        *_places(Path("/etc/gitconfig"), "GIT_CONFIG_SYSTEM"),
        *_places(Path.home() / ".gitconfig", "GIT_CONFIG_GLOBAL"),
        *_in_config_homes("git/config"),
    ]


def read_by_git() -> list[Path]:
    """Git reads these in every repository, though no setting names them."""
    return [*git_configs(), *_in_config_homes("git/ignore", "git/attributes")]


def run_unasked() -> list[Path]:
    """The files and folders that a new shell, a login or git would run or obey."""
    home = Path.home()
    return [
        *(home / name for name in (*_BASH, "Library/LaunchAgents")),
        *(folder / name for folder in _places(home, "ZDOTDIR") for name in _ZSH),
        *_in_config_homes(*_RUN_FROM_CONFIG_HOME),
        *git_configs(),
    ]
