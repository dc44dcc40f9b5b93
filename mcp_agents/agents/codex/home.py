"""The Codex home that delegated threads run in, and what it takes from the user's own.

The private home is stable, because Codex's index holds absolute paths through it. Every bridge of
the project shares it, so it depends only on the user's home and never on one bridge's flags.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from mcp_agents import state
from mcp_agents.errors import ToolError
from mcp_agents.tools import Json

CREDENTIALS = ("auth.json", ".env")
DURABLE_DIRECTORIES = ("sessions", "archived_sessions", "thread-writer-locks")
GOAL_FILES = ("goals_1.sqlite", "goals_1.sqlite-wal", "goals_1.sqlite-shm")
API_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
# Where prompts go, with which model, and what the user has restricted.
CARRIED: dict[str, type] = {
    "model": str,
    "model_reasoning_effort": str,
    "model_provider": str,
    "model_providers": dict,
    "model_catalog_json": str,
    "model_context_window": int,
    "model_auto_compact_token_limit": int,
    "openai_base_url": str,
    "chatgpt_base_url": str,
    "forced_login_method": str,
    "forced_chatgpt_workspace_id": object,
    "shell_environment_policy": dict,
    "analytics": dict,
}


def unavailable(message: str) -> ToolError:
    return ToolError("codex_app_server_unavailable", message)


@dataclass(frozen=True)
class UserHome:
    path: Path
    config: Json
    login_time: int | None  # when auth.json was last written

    @staticmethod
    def locate() -> Path:
        return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").resolve()

    @classmethod
    def read(cls) -> "UserHome":
        """No error quotes the file, which may hold secrets."""
        file = cls.locate() / "config.toml"
        try:
            config: Json = tomlkit.parse(file.read_bytes().decode("utf-8-sig")).unwrap()
            config |= config.get("profiles", {}).get(config.get("profile"), {})
            problem = _misshapen(config)
        except FileNotFoundError:
            config, problem = {}, None
        except OSError as error:
            problem = f"cannot be read ({error.strerror})"
        except (TOMLKitError, UnicodeError) as error:
            line = getattr(error, "line", None)
            problem = "is not valid UTF-8 TOML" + (f" at line {line}" if line else "")
        except (AttributeError, TypeError):
            problem = "has a value where a table belongs"
        if problem:
            raise unavailable(f"{file} {problem}; correct it and call again")
        return cls(file.parent, config, cls.current_login_time())

    @classmethod
    def current_login_time(cls) -> int | None:
        with suppress(OSError):
            return (cls.locate() / "auth.json").stat().st_mtime_ns
        return None

    @property
    def has_custom_provider(self) -> bool:
        return bool(self.config.get("model_provider", "openai") != "openai")

    @property
    def has_login_file(self) -> bool:
        return self.login_time is not None

    @property
    def uses_keyring(self) -> bool:
        return self.config.get("cli_auth_credentials_store") in ("keyring", "auto")

    @property
    def api_key(self) -> str | None:
        """A key from the environment, which must never displace a login."""
        if self.has_login_file or self.uses_keyring:
            return None
        return next(filter(None, map(os.environ.get, API_KEY_VARIABLES)), None)

    def credentials(self) -> list[Path]:
        files = [self.path / name for name in CREDENTIALS]
        return [file.resolve() for file in files if file.exists()]

    def mcp_servers(self, names: tuple[str, ...]) -> Json:
        servers = self.config.get("mcp_servers", {})
        if missing := [name for name in names if name not in servers]:
            raise unavailable(
                f"--codex-mcp-servers names {', '.join(missing)}, but {self.path}/config.toml "
                f"has {', '.join(servers) or 'no MCP servers'}"
            )
        return {name: servers[name] for name in names}

    def private_config(self) -> Json:
        config = {key: self.config[key] for key in CARRIED if key in self.config}
        if "model_catalog_json" in config:
            catalog = os.path.expanduser(config["model_catalog_json"])
            config["model_catalog_json"] = str(self.path / catalog)
        features = self.config.get("features", {})
        if self.config.get("service_tier") == "fast" and features.get("fast_mode", True):
            config["service_tier"] = "fast"
        if (compression := features.get("enable_request_compression")) is not None:
            config["features"] = {"enable_request_compression": compression}
        searches = self.config.get("web_search") != "disabled"
        config["web_search"] = "cached" if searches else "disabled"
        config["history"] = {"persistence": "none"}
        config["projects"] = {
            path: {"trust_level": project["trust_level"]}
            for path, project in self.config.get("projects", {}).items()
            if "trust_level" in project
        }
        return config

    def hiding_keys(self) -> Json:
        """The setting that keeps what Codex signs in with from its commands."""
        provider = self.config.get("model_providers", {}).get(self.config.get("model_provider"), {})
        names = [provider.get("env_key"), *provider.get("env_http_headers", {}).values()]
        if self.api_key and not self.has_custom_provider:
            names += API_KEY_VARIABLES
        # Emptied, not excluded: our exclusions would displace the user's and the project's.
        own = self.config.get("shell_environment_policy", {}).get("set", {})
        emptied = {name: "" for name in names if name and name not in own}
        return {"shell_environment_policy.set": emptied} if emptied else {}


def login_rejected() -> ToolError:
    return ToolError(
        "codex_auth_invalidated",
        "Codex's login was rejected; run `codex login`, or correct the API key, and call again",
        action="reauthenticate_and_restart",
    )


class Logins:
    """Refuses work under a login file that has been rejected, until it is written again."""

    rejected: int | None = None

    def check(self) -> None:
        if self.rejected and self.rejected == UserHome.current_login_time():
            raise login_rejected()


def _misshapen(config: Json) -> str | None:
    tables: dict[str, type] = dict.fromkeys(("projects", "features", "mcp_servers"), dict)
    for key, kind in (CARRIED | tables).items():
        if key in config and not isinstance(config[key], kind):
            return f"has the wrong kind of value for {key}"
    if not all(isinstance(each, dict) for each in config.get("model_providers", {}).values()):
        return "has an entry in model_providers that is not a table"
    for key, kind in (("exclude", list), ("filters", dict), ("set", dict)):
        if not isinstance(config.get("shell_environment_policy", {}).get(key, kind()), kind):
            return f"has the wrong kind of value for shell_environment_policy.{key}"
    for project in config.get("projects", {}).values():
        if project.get("trust_level", "trusted") not in ("trusted", "untrusted"):
            return 'has a trust_level other than "trusted" or "untrusted"'
    return None


def private_home(store: Path, user: UserHome) -> Path:
    usual = user.path == (Path.home() / ".codex").resolve()
    return store / ("home" if usual else f"home-{state.digest(user.path)[:12]}")


def _link(link: Path, target: Path) -> None:
    if not link.is_symlink() or link.readlink() != target:
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def furnish(home: Path, user: UserHome) -> None:
    """Bring a private home up to date. The caller holds its lock."""
    state.private_dir(home)
    for name in CREDENTIALS:  # Linked, since a refresh in a copy would sign the user out.
        if (user.path / name).exists():
            _link(home / name, user.path / name)
        elif (home / name).is_symlink():
            (home / name).unlink()
    for name in DURABLE_DIRECTORIES:
        state.private_dir(home.parent / name)
        _link(home / name, Path("..", name))
    state.private_dir(home.parent / "goals")
    for name in GOAL_FILES:
        _link(home / name, Path("../goals", name))
    config = tomlkit.dumps(user.private_config()).encode()
    with suppress(FileNotFoundError):
        if (home / "config.toml").read_bytes() == config:
            return
    state.write_atomically(home / "config.toml", config)


def override(key: str, value: Any) -> list[str]:
    """One setting as arguments. Never a secret: anyone can read argv."""
    holder = tomlkit.inline_table()  # so that tables are written on one line
    holder["v"] = value
    return ["-c", f"{key}={tomlkit.item(holder['v']).as_string()}"]
