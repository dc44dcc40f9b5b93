"""A turn's terms as a Codex permission profile, made from the user's own and then tightened.

In a profile the most specific path wins. So an allowance of the user's that lies inside something
hidden or guarded has to be dropped, not just overridden.
"""

import fcntl
import os
import re
import secrets
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct

from mcp_agents import children, layout
from mcp_agents.agents.codex.config import WILDCARD, WORKSPACE_ROOTS, Profile
from mcp_agents.agents.codex.home import scratch_root
from mcp_agents.agents.codex.user import User, denials_in, folders_named
from mcp_agents.agents.os_sandbox import hold_in_place
from mcp_agents.agents.terms import Denial, Terms
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.settings import Settings

# The names are unguessable, or a trusted repository's config could add to the profiles.
_SUFFIX = secrets.token_hex(8)
READING, WRITING = f"mcp-agents-read-{_SUFFIX}", f"mcp-agents-write-{_SUFFIX}"
TEMPORARY = (":tmpdir", ":slash_tmp")
CODEX_PROTECTS = (".git", ".codex", ".agents", ".aws")  # It does so in each writable folder.

Rules = dict[Path, str]


class Confinement(Struct, frozen=True, kw_only=True):
    """A thread is loaded under `reading`, as a writable start would make Codex trust the folder."""

    profiles: Json  # These are overrides of Codex's config.
    reading: str  # This and `running`, under which the turn runs, are names of profiles.
    running: str
    network: bool | list[str]
    writable: Sequence[Path] = ()  # The user allowed these beside `cwd`.
    roots: Sequence[Path] = ()  # These have a rule that makes them writable.
    guarded: Sequence[tuple[Path, Path]] = ()  # Each path comes with its writable folder.
    temp: Path | None = None

    def hold_guarded_paths(self, cleanup: ExitStack) -> None:
        """Put an empty folder at each guarded path that is absent, until `cleanup` is closed.

        Codex would put files there, which the user's `git add -A` would pick up.
        """
        for folder in self.roots:
            _sweep_afterwards(folder, cleanup)
        for path, folder in self.guarded:
            hold_in_place(path, folder, cleanup)


def _sweep_afterwards(folder: Path, cleanup: ExitStack) -> None:
    """Have the empty folders removed that Codex leaves behind when a sandbox is killed.

    Removing one would undo another turn's mount, so only the last turn to leave `folder` does.
    """
    absent = [folder / name for name in CODEX_PROTECTS if not os.path.lexists(folder / name)]

    def sweep() -> None:
        with suppress(OSError):
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in {folder / ".git", *absent}:
                with suppress(OSError):
                    path.rmdir()

    with suppress(OSError):
        held = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, held)
        fcntl.flock(held, fcntl.LOCK_SH | fcntl.LOCK_NB)
        cleanup.callback(sweep)


def confine(terms: Terms, user: User, settings: Settings, temp: Path | None) -> Confinement:
    """`temp` is the folder that a read-only turn may write in."""
    if not terms.is_confined:
        return _full_access(terms, user)
    own = user.config.own_profile()
    own_denials = set(denials_in(user.config, terms.cwd))
    allowed = {
        path: access
        for path, access in _allowances(own, terms.cwd).items()
        if terms.may_read(path) and not any(denial.covers(path) for denial in own_denials)
    }
    others = {each for each in terms.denials if not _is_absent_from(each, {terms.cwd, *allowed})}
    denied, patterns = _denied(own_denials | others, terms.cwd)
    denied = _outermost(denied | dict.fromkeys(terms.hidden, "deny"))
    reach = _reach(own)
    readable: Rules = {}
    if reach or not own.extends:  # Such a profile may confine reading to a few folders.
        readable = dict.fromkeys([*allowed, terms.cwd, scratch_root()], "read")
    scratch: Rules = {temp: "write"} if temp else {}
    reading = {
        "extends": ":read-only" if own.extends else None,
        "filesystem": reach | patterns | _table(readable | denied | scratch),
    }
    if terms.sandbox == "read-only":
        profiles = _overrides({READING: reading})
        return Confinement(
            profiles=profiles, reading=READING, running=READING, network=False, temp=temp
        )

    wanted = readable | allowed | {terms.cwd: "write"}
    guarded = _guarded_paths(terms, wanted)
    rules = _tightened(terms, wanted, guarded, denied)
    network = dict(own.network)
    if settings.workspace_network is not None:
        network = {"enabled": settings.workspace_network, "domains": {"*": "allow"}}
    writing = reading | {"filesystem": reach | patterns | _table(rules), "network": network}
    roots = {path for path in rules if rules[path] == "write"} - _temporary_folders()
    return Confinement(
        profiles=_overrides({READING: reading, WRITING: writing}),
        reading=READING,
        running=WRITING,
        network=_reachable(network, user),
        writable=sorted(roots.intersection(allowed) - {terms.cwd}),
        roots=sorted(roots),
        guarded=guarded,
    )


def _reach(own: Profile) -> Json:
    """What the user's profile says of the disk as a whole, with no leave to write."""
    return {
        name: "deny" if access == "deny" else "read"
        for name, _, access in own.entries()
        if name in (":root", ":minimal")
    }


def _full_access(terms: Terms, user: User) -> Confinement:
    """Only the denials in Codex's own settings hold here. With none, there is no sandbox at all."""
    denied, patterns = _denied(set(denials_in(user.config, terms.cwd)), terms.cwd)
    if not (denied or patterns):
        return Confinement(
            profiles={}, reading=":read-only", running=":danger-full-access", network=True
        )
    filesystem = patterns | _table(denied)
    reading = {"extends": ":read-only", "filesystem": filesystem}
    # Codex would make placeholders for these in /, which only root can do.
    opened = {":root": "write"} | {f"/{name}": "write" for name in CODEX_PROTECTS}
    writing = {"filesystem": opened | filesystem, "network": {"enabled": True}}
    profiles = _overrides({READING: reading, WRITING: writing})
    return Confinement(profiles=profiles, reading=READING, running=WRITING, network=True)


def _overrides(profiles: dict[str, Json]) -> Json:
    overrides: Json = {"default_permissions": READING}
    for name, profile in profiles.items():
        overrides[f"permissions.{name}"] = {key: value for key, value in profile.items() if value}
    return overrides


def _table(rules: Rules) -> Json:
    """Codex would take a bare key for a pattern, so the access is given for "." below the key."""
    return {str(path): {".": access} for path, access in sorted(rules.items())}


def _denied(denials: set[Denial], cwd: Path) -> tuple[Rules, Json]:
    """The rules for the denials of plain paths, and the entries for those with wildcards."""
    paths: Rules = {}
    patterns: Json = {}
    for denial in sorted(denials):
        if denial.covers(cwd):
            raise _unsupported(
                f"you deny reading {Path(denial.folder, denial.pattern)}, which takes in cwd, and "
                "the bridge opens nothing inside a denial; narrow it, or use another cwd"
            )
        folder = Path(denial.folder)
        parts = [part for part in denial.pattern.split("/") if part]
        while parts and not WILDCARD.search(parts[0]):
            folder /= re.sub(r"\\(.)", r"\1", parts.pop(0))
        folder = folder.resolve()
        if parts in ([], ["**"], ["*"]):
            paths[folder] = "deny"
            continue
        pattern = os.path.join(WILDCARD.sub(r"[\g<0>]", str(folder)), *parts)
        if sys.platform == "linux" and WILDCARD.search(pattern.split("/")[1]):
            raise _unsupported(
                f"you deny reading {folder / '/'.join(parts)}, and Codex cannot search the whole "
                "disk for that; start the pattern at a folder, such as ~/"
            )
        # Codex matches only files, and a denial also covers what is in a matching folder.
        patterns |= {pattern: "deny", pattern.removesuffix("/**") + "/**": "deny"}
    return _outermost(paths), patterns


def _unsupported(message: str) -> ToolError:
    return ToolError("codex_restriction_unsupported", message)


def _outermost(denied: Rules) -> Rules:
    """Nothing can be mounted inside what is hidden already."""
    return {path: "deny" for path in denied if denied.keys().isdisjoint(path.parents)}


def _is_absent_from(denial: Denial, folders: set[Path]) -> bool:
    """Whether the denied path would lie in one of these folders, but does not exist.

    Such a denial is left out: there is nothing to read, and Codex would make a file at that path.
    """
    path = Path(denial.folder)
    if not WILDCARD.search(denial.pattern):
        path /= denial.pattern
    return not os.path.lexists(path) and not folders.isdisjoint(path.parents)


def _allowances(own: Profile, cwd: Path) -> Rules:
    """What the user's profile lets commands read or write, by real path."""
    entries = list(own.entries())
    if own.extends:  # These are the entries of ":workspace", which the user's own can override.
        entries = [(name, ".", "write") for name in (*TEMPORARY, WORKSPACE_ROOTS)] + entries
    rules: Rules = {}
    for base, below, access in entries:
        for folder in folders_named(base, own, cwd):
            path = Path(os.path.realpath(str(folder / below).removesuffix("/**")))
            if access != "deny" and path != Path("/") and os.path.exists(path):
                rules[path] = access
    return rules


def _guarded_paths(terms: Terms, wanted: Rules) -> list[tuple[Path, Path]]:
    """Each guarded path that lies in a writable folder, with that folder."""
    temporary = _temporary_folders()
    guarded = []
    for folder in (path for path, access in wanted.items() if access == "write"):
        paths = {scratch_root(), *terms.guarded_paths}
        if folder == terms.cwd or folder not in temporary:
            paths.update(terms.guarded_in(folder))
        guarded += [(path, folder) for path in paths if path.is_relative_to(folder)]
    # Codex itself lets no .git be made in a writable folder, and the user's own Codex would take
    # a lasting placeholder for the project's root.
    return sorted((path, folder) for path, folder in guarded if not _is_new_git(path, folder))


def _tightened(
    terms: Terms, wanted: Rules, guarded: Sequence[tuple[Path, Path]], denied: Rules
) -> Rules:
    """The wanted rules, with all that is guarded read-only and all that is denied hidden."""
    frozen = {_mount_point(path) for path, _ in guarded}
    off_limits = {*frozen, scratch_root(), *terms.guarded_paths}
    rules = {
        path: "read" if path != terms.cwd and off_limits.intersection(path.parents) else access
        for path, access in wanted.items()
    }
    rules |= {path: "read" for path in frozen if frozen.isdisjoint(path.parents)}
    rules = {path: rules[path] for path in rules if denied.keys().isdisjoint(path.parents)} | denied
    for path in [path for path, access in rules.items() if access != "write"]:
        rules |= dict.fromkeys(_movable_parents(path, rules), "write")
    return rules


def _is_new_git(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder / ".git") and not layout.is_checkout(folder)


def _temporary_folders() -> set[Path]:
    return {path.resolve() for name in TEMPORARY for path in folders_named(name, Profile(), Path())}


def _mount_point(path: Path) -> Path:
    """The real path, or as much of it as has to be read-only so that it cannot be made."""
    real = path.resolve()
    return next((each for each in (real, *real.parents) if os.path.isdir(each.parent)), real)


def _movable_parents(path: Path, rules: Rules) -> Sequence[Path]:
    """The folders between a protected path and the writable folder that holds it.

    Each needs a rule of its own, or it could be renamed with the protected path inside.
    """
    for depth, parent in enumerate(path.parents):
        if parent in rules:
            return path.parents[:depth] if rules[parent] == "write" else ()
    return ()


def _reachable(network: Json, user: User) -> bool | list[str]:
    """Whether commands have the network, or else the only domains that they reach."""
    if not network.get("enabled"):
        return False
    proxy = user.config.features.get("network_proxy")
    if not (proxy.get("enabled") if isinstance(proxy, dict) else proxy):
        return True  # Without its proxy, Codex ignores the list of domains.
    domains = [name for name, rule in network.get("domains", {}).items() if rule == "allow"]
    if "*" in domains:
        return True
    return domains or False


def variables(terms: Terms, user: User, temp: Path | None, tools: Path) -> dict[str, str]:
    """What commands get on top of the user's own environment policy."""
    policy = user.config.shell_environment_policy
    own = policy.set
    chosen = terms.command_variables(os.environ | own)
    if temp:
        chosen["TMPDIR"] = str(temp)
    # The PATH that Codex would give has a folder of its hidden home. On a Mac, the search for a
    # program ends at a folder that it may not read.
    inherited = os.pathsep.join(children.absolute_path()) if policy.inherit != "none" else None
    if path := chosen.get("PATH") or own.get("PATH") or inherited:
        chosen["PATH"] = f"{tools}{os.pathsep}{path}"
    # Hidden variables are emptied, since exclusions of ours would displace the user's own.
    return chosen | {name: "" for name in _hidden_variables(terms, user) if name not in own}


def _hidden_variables(terms: Terms, user: User) -> list[str]:
    if terms.is_confined:
        return sorted(filter(user.has_variable, terms.hidden_variables))
    provider_key = user.config.provider.env_key
    return [provider_key] if provider_key else []


def admit_variables(terms: Terms, user: User) -> Json:
    """The overrides that add ours to a user's list of the only variables that commands get.

    Without them a read-only turn would have no temporary folder, and a worktree's tests would run
    the code of the main checkout.
    """
    policy = user.config.shell_environment_policy
    ours = list(terms.command_variables({}))
    if terms.sandbox == "read-only":
        ours.append("TMPDIR")
    # Where layers mix the two forms, an override could displace the stricter one.
    if policy.include_only and not policy.filters:
        return {"shell_environment_policy.include_only": policy.include_only + ours}
    if "include" in policy.filters.values() and not (policy.include_only or policy.exclude):
        return {"shell_environment_policy.filters": dict.fromkeys(ours, "include")}
    return {}
