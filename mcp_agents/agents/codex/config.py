"""The few of Codex's settings that the bridge has to understand. Codex reads the rest itself."""

import functools
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

Access = Literal["read", "write", "deny", "none"]
WORKSPACE_ROOTS = ":workspace_roots"
WILDCARD = re.compile(r"[*?[\]]")


def unavailable(message: str) -> ToolError:
    return ToolError("codex_app_server_unavailable", message)


class Provider(Struct):
    env_key: str | None = None
    env_http_headers: dict[str, str] = {}
    requires_openai_auth: bool = False


class Project(Struct):
    trust_level: Literal["trusted", "untrusted"] | None = None


class WorkspaceWrite(Struct):
    writable_roots: list[str] = []
    network_access: bool = False
    exclude_tmpdir_env_var: bool = False
    exclude_slash_tmp: bool = False


class Profile(Struct):
    extends: str | None = None
    filesystem: dict[str, Access | dict[str, Access] | int] = {}
    workspace_roots: dict[str, bool] = {}
    network: Json = {}

    def entries(self) -> Iterator[tuple[str, str, str]]:
        """Each rule as a path or a name such as ":tmpdir", a path below that, and the access."""
        for base, rule in self.filesystem.items():
            if isinstance(rule, int):  # It is an option, such as glob_scan_max_depth.
                continue
            name = WORKSPACE_ROOTS if base == ":project_roots" else base
            accesses = rule if isinstance(rule, dict) else {".": rule}
            for below, access in accesses.items():
                yield name, below, "deny" if access == "none" else access


class Environment(Struct):
    inherit: str = "all"
    set: dict[str, str] = {}
    exclude: list[str] = []
    include_only: list[str] = []
    filters: dict[str, str] = {}  # This is the newer form of those two, and displaces both.


class Hooks(Struct):
    state: dict[str, Json] = {}


class Skills(Struct):
    config: list[Json] = []


class Config(Struct):
    profile: str | None = None
    model: str | None = None
    review_model: str | None = None
    model_reasoning_effort: str | None = None
    model_provider: str | None = None
    model_providers: dict[str, Provider] = {}
    openai_base_url: str | None = None
    forced_login_method: str | None = None
    forced_chatgpt_workspace_id: Any = None
    cli_auth_credentials_store: str | None = None
    developer_instructions: str = ""
    approval_policy: Any = None
    sandbox_mode: str | None = None
    sandbox_workspace_write: WorkspaceWrite = field(default_factory=WorkspaceWrite)
    default_permissions: str | None = None
    permissions: dict[str, Profile] = {}
    shell_environment_policy: Environment = field(default_factory=Environment)
    projects: dict[str, Project] = {}
    project_doc_fallback_filenames: list[str] = []
    project_root_markers: list[str] = field(default_factory=lambda: [".git"])
    mcp_servers: dict[str, Json] = {}
    hooks: Hooks = field(default_factory=Hooks)
    skills: Skills = field(default_factory=Skills)
    features: Json = {}
    agents: Json = {}

    @property
    def has_custom_provider(self) -> bool:
        return self.model_provider not in (None, "openai")

    @property
    def provider(self) -> Provider:
        """The chosen provider's table, which is empty for a built-in one."""
        return self.model_providers.get(self.model_provider or "") or Provider()

    @property
    def uses_openai_login(self) -> bool:
        return not self.has_custom_provider or self.provider.requires_openai_auth

    @property
    def uses_keyring(self) -> bool:
        return self.cli_auth_credentials_store in ("keyring", "auto")

    def own_profile(self) -> Profile:
        """The user's permissions as one profile, which extends a built-in one or none."""
        chain: dict[str, Profile] = {}
        name = self.default_permissions
        while name and name in self.permissions and name not in chain:
            chain[name] = self.permissions[name]
            name = chain[name].extends
        if not chain:  # Even a built-in profile displaces `sandbox_workspace_write`.
            return Profile(":workspace") if name else self._profile_of_sandbox_mode()
        merged: Json = {}
        for profile in reversed(chain.values()):
            merged = merge(merged, msgspec.to_builtins(profile))
        return msgspec.convert(merged | {"extends": name}, Profile)

    def _profile_of_sandbox_mode(self) -> Profile:
        chosen = self.sandbox_workspace_write
        profile = Profile(":workspace", network={"enabled": chosen.network_access})
        profile.workspace_roots = dict.fromkeys(chosen.writable_roots, True)
        if chosen.exclude_tmpdir_env_var:
            profile.filesystem[":tmpdir"] = "read"
        if chosen.exclude_slash_tmp:
            profile.filesystem[":slash_tmp"] = "read"
        return profile


def merge(lower: Json, upper: Json) -> Json:
    """As Codex layers its files: tables are merged, and any other value is replaced."""
    merged = lower | upper
    for key in lower.keys() & upper.keys():
        if isinstance(lower[key], dict) and isinstance(upper[key], dict):
            merged[key] = merge(lower[key], upper[key])
    return merged


def read_layer(file: Path) -> Json:
    """Do not change the result, as it is cached. No error quotes the file, which may hold keys."""
    try:
        return _parse(file.read_bytes(), file.parent)
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except msgspec.ValidationError as error:
        key = str(error).rpartition("`$.")[2].rstrip("`")
        problem = f"has the wrong kind of value for {key}"
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line \d+", str(error))
        problem = f"is not valid TOML {line[0]}" if line else "is not valid UTF-8 TOML"
    raise unavailable(f"{file} {problem}; correct it and call again")


@functools.lru_cache(maxsize=32)
def _parse(content: bytes, folder: Path) -> Json:
    layer = tomllib.loads(content.decode("utf-8-sig"))
    if roots := msgspec.convert(layer, Config).sandbox_workspace_write.writable_roots:
        absolute = [os.path.normpath(folder / os.path.expanduser(root)) for root in roots]
        layer["sandbox_workspace_write"]["writable_roots"] = absolute
    return layer
