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
PATH_LIKE_WORD = re.compile(r"[\w~${}./@+-]*[./][\w./@+-]+")
CHOICE = re.compile(r"(?<![\\\[])\{([^{}]*)\}")
# Codex takes these from no project, however trusted.
NOT_FROM_PROJECTS = ("model_provider", "model_providers", "openai_base_url", "profile", "projects")
# Nor can a project mark a hook as reviewed, or switch a hook or a skill on or off.
SWITCHES_OF_THE_USER = (("hooks", "state"), ("skills", "config"))


@dataclass(frozen=True)
class User:
    """The settings that hold in one folder, or in none."""

    home: Path
    raw: Json
    config: Config
    folders: Sequence[Path] = ()  # These lead from the project's root down to that folder.
    trust: str | None = None
    trusted_folders: Sequence[Path] = ()  # Codex obeys the .codex in these of the `folders`.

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
        """Whether Codex would see a value for this variable."""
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
    own = [read_layer(MANAGED / "config.toml"), read_layer(home / "config.toml")]
    managed = read_layer(MANAGED / "managed_config.toml")
    raw, config = _combine(*own, managed)
    if cwd is None:
        return User(home, raw, config)
    folders = _project_folders(cwd, config.project_root_markers)
    repository = layout.repository_of(cwd)
    trusted = [
        folder
        for folder in folders
        if _trust(config, folder, folders[0], repository) == "trusted"
        and (folder / ".codex").resolve() != home
    ]
    raw, config = _combine(*own, *map(_project_layer, trusted), managed)
    return User(home, raw, config, folders, _trust(config, cwd, repository), trusted)


def _combine(*layers: Json) -> tuple[Json, Config]:
    """A later layer wins."""
    raw = reduce(merge, layers)
    return raw, msgspec.convert(raw, Config)


def _project_layer(folder: Path) -> Json:
    layer = _without(read_layer(folder / ".codex/config.toml"), *NOT_FROM_PROJECTS)
    for table, key in SWITCHES_OF_THE_USER:
        if table in layer:
            layer[table] = _without(layer[table], key)
    return layer


def _without(table: Json, *keys: str) -> Json:
    return {key: value for key, value in table.items() if key not in keys}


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
        find_trusted_projects=lambda: [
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
                if below == "." and not base.startswith(":"):
                    yield from _denials_of_pattern(folder)
                else:
                    yield from _denials_below(folder, below)
    permissions = read_layer(MANAGED / "requirements.toml").get("permissions", {})
    required: Json = permissions.get("filesystem", {})
    for pattern in required.get("deny_read", ()):
        yield from _denials_of_pattern(MANAGED / os.path.expanduser(pattern))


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


def _denials_of_pattern(pattern: Path) -> list[Denial]:
    """`pattern` is absolute. Whatever looks like a wildcard in the path of HOME is literal."""
    start = Path.home() if pattern.is_relative_to(Path.home()) else Path("/")
    return _denials_below(start, str(pattern.relative_to(start)))


def _denials_below(folder: Path, pattern: str) -> list[Denial]:
    parts = list(PurePosixPath(pattern).parts)
    while parts and not WILDCARD.search(parts[0]):
        folder /= parts.pop(0)
    return [Denial(str(folder), each) for each in _alternatives("/".join(parts))]


def _alternatives(pattern: str) -> list[str]:
    """Codex's patterns have choices such as `*.{pem,key}`, which those of a `Denial` lack."""
    if not (choice := CHOICE.search(pattern)):
        return [pattern]
    before, after = pattern[: choice.start()], pattern[choice.end() :]
    return [each for word in choice[1].split(",") for each in _alternatives(before + word + after)]


def _hook_scripts(user: User) -> Iterator[Path]:
    """The files that hooks name. Codex runs those by itself, outside any sandbox."""
    texts = [str(user.raw.get("notify")), str(_without(user.raw.get("hooks", {}), "state"))]
    for folder in (user.home, *(folder / ".codex" for folder in user.folders)):
        with suppress(OSError):
            texts.append((folder / "hooks.json").read_text(errors="replace"))
    for word in set(PATH_LIKE_WORD.findall(" ".join(texts))):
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
