"""The user's own Codex: their settings as Codex would layer them, and what they forbid."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path, PurePosixPath

import msgspec

from mcp_agents import layout
from mcp_agents.agents.codex.config import (
    WILDCARD,
    WORKSPACE_ROOTS,
    Config,
    Profile,
    merge,
    read_layer,
)
from mcp_agents.agents.terms import Denial, Restrictions
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

MANAGED = Path("/etc/codex")
API_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
# The home is not hidden as a whole, since it also holds skills, worktrees and Codex itself.
SECRETS = ("auth.json", ".env", ".credentials.json", "config.toml", "secrets", "shell_snapshots")
SECRET_PATTERNS = ("auth*.json*", "*config.toml*")  # These find profiles and backups.
SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|_PAT$", re.IGNORECASE)
# Codex takes these from no project, however trusted.
NOT_FROM_PROJECTS = ("model_provider", "model_providers", "openai_base_url", "profile", "projects")


@dataclass(frozen=True)
class User:
    """The settings that hold in one folder, or in none."""

    home: Path
    raw: Json
    config: Config
    folders: Sequence[Path] = ()  # These lead from the project's root down to that folder.
    trust: str | None = None

    @property
    def api_key(self) -> str | None:
        """A key from the environment, which must never displace a login."""
        if self.config.uses_keyring or self.config.forced_login_method == "chatgpt":
            return None
        if (self.home / "auth.json").exists():
            return None
        return next(filter(None, map(os.environ.get, API_KEY_VARIABLES)), None)

    def secret_variables(self) -> set[str]:
        names = {*API_KEY_VARIABLES, "CODEX_ACCESS_TOKEN"}
        for provider in self.config.model_providers.values():
            names.update(filter(None, [provider.env_key, *provider.env_http_headers.values()]))
        return names | set(filter(SECRET_NAME.search, self._dotenv_names()))

    def has_variable(self, name: str) -> bool:
        """Whether Codex would see it."""
        return bool(os.environ.get(name)) or name in self._dotenv_names()

    def _dotenv_names(self) -> list[str]:
        """Codex adds these to its environment, and so to that of its commands."""
        try:
            text = (self.home / ".env").read_text("utf-8-sig", errors="replace")
        except OSError:
            return []
        return re.findall(r"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=", text)


def locate() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").resolve()


def read(cwd: Path | None = None) -> User:
    home = locate()
    layers = [read_layer(MANAGED / "config.toml"), read_layer(home / "config.toml")]
    managed = read_layer(MANAGED / "managed_config.toml")
    everywhere = _combine(home, [*layers, managed])
    if cwd is None:
        return everywhere
    config = everywhere.config
    folders = _project_folders(cwd, config.project_root_markers)
    repository = layout.repository_of(cwd)
    for folder in folders:
        is_trusted = _trust(config, folder, folders[0], repository) == "trusted"
        if is_trusted and (folder / ".codex").resolve() != home:
            layer = read_layer(folder / ".codex/config.toml")
            layers.append({key: layer[key] for key in layer if key not in NOT_FROM_PROJECTS})
    return _combine(home, [*layers, managed], folders, _trust(config, cwd, repository))


def _combine(
    home: Path, layers: list[Json], folders: Sequence[Path] = (), trust: str | None = None
) -> User:
    raw = reduce(merge, layers)
    return User(home, raw, msgspec.convert(raw, Config), folders, trust)


def _project_folders(cwd: Path, markers: list[str]) -> list[Path]:
    upwards = [cwd, *cwd.parents]
    for depth, folder in enumerate(upwards):
        if any(_is_marked(folder, marker) for marker in markers):
            return upwards[depth::-1]
    return [cwd]


def _is_marked(folder: Path, marker: str) -> bool:
    return layout.is_checkout(folder) if marker == ".git" else os.path.exists(folder / marker)


def _trust(config: Config, *folders: Path) -> str | None:
    """The user's decision on the first of these folders that has one."""
    projects = (config.projects.get(str(folder)) for folder in folders)
    return next((each.trust_level for each in projects if each and each.trust_level), None)


def defaults_to_full_access() -> bool:
    """A project's own settings do not count: they would lift the ceiling for every project."""
    try:
        config = read().config
    except ToolError:
        return False
    if config.default_permissions:
        return config.default_permissions == ":danger-full-access"
    return config.sandbox_mode == "danger-full-access"


def restrictions(folders: Sequence[Path]) -> Restrictions:
    homes = {locate(), Path.home() / ".codex"}
    secrets = {home / name for home in homes for name in SECRETS}
    secrets |= {path for home in homes for name in SECRET_PATTERNS for path in home.glob(name)}
    users = {folder: read(folder) for folder in folders}
    denials = {each for folder in users for each in denials_in(users[folder].config, folder)}
    scripts = {each for user in users.values() for each in _hook_scripts(user)}
    everywhere = read()
    return Restrictions(
        secrets=sorted(secrets),
        secret_variables=sorted(everywhere.secret_variables()),
        denials=sorted(denials),
        guarded_names=(".codex", ".agents"),
        guarded_paths=sorted({*homes, Path.home() / ".agents", *scripts}),
        trusted_projects=[
            Path(path)
            for path, project in everywhere.config.projects.items()
            if project.trust_level == "trusted"
        ],
    )


def denials_in(config: Config, cwd: Path) -> Iterator[Denial]:
    profile = config.own_profile()
    for base, below, access in profile.entries():
        if access == "deny":
            for folder in folders_named(base, profile, cwd):
                yield _denial(folder, below, is_literal=below != "." or base.startswith(":"))
    permissions = read_layer(MANAGED / "requirements.toml").get("permissions", {})
    required: Json = permissions.get("filesystem", {})
    for pattern in required.get("deny_read", ()):
        yield _denial(MANAGED / os.path.expanduser(pattern), ".", is_literal=False)


def folders_named(base: str, profile: Profile, cwd: Path) -> list[Path]:
    """What the first part of a profile's entry stands for. ":root" and ":minimal" give nothing."""
    if base == WORKSPACE_ROOTS:
        roots = [root for root, is_enabled in profile.workspace_roots.items() if is_enabled]
        return [cwd, *(cwd / os.path.expanduser(root) for root in roots)]
    if base == ":tmpdir":
        return [Path(os.environ["TMPDIR"])] if os.environ.get("TMPDIR") else []
    if base == ":slash_tmp":
        return [Path("/tmp")]
    return [] if base.startswith(":") else [cwd / os.path.expanduser(base)]


def _denial(folder: Path, below: str, *, is_literal: bool) -> Denial:
    """Unless `folder` is literal, only its part below HOME may have wildcards."""
    if not is_literal:
        start = Path.home() if folder.is_relative_to(Path.home()) else Path("/")
        folder, below = start, str(folder.relative_to(start))
    parts = list(PurePosixPath(below).parts)
    while parts and not WILDCARD.search(parts[0]):
        folder /= parts.pop(0)
    return Denial(str(folder), "/".join(parts))


def _hook_scripts(user: User) -> Iterator[Path]:
    """The files that hooks name. Codex runs those by itself, outside any sandbox."""
    texts = [str([user.raw.get("notify"), {**user.raw.get("hooks", {}), "state": None}])]
    for folder in (user.home, *(folder / ".codex" for folder in user.folders)):
        with suppress(OSError):
            texts.append((folder / "hooks.json").read_text(errors="replace"))
    for word in set(re.findall(r"[\w~${}./@+-]*[./][\w./@+-]+", " ".join(texts))):
        path = os.path.expanduser(os.path.expandvars(word))
        # What follows `$(git rev-parse --show-toplevel)` looks like an absolute path.
        candidates = [Path(path)] if os.path.isabs(path) else []
        candidates += [folder / path.lstrip("/") for folder in user.folders]
        yield from filter(os.path.isfile, candidates)


def skill_files(user: User, name_pattern: str = "*") -> list[Path]:
    roots = [user.home, Path.home() / ".agents"]
    roots += [folder / name for folder in user.folders for name in (".agents", ".codex")]
    patterns = (f"{glob.escape(str(root))}/skills/{name_pattern}/SKILL.md" for root in roots)
    return sorted({Path(file) for pattern in patterns for file in glob.glob(pattern)})
