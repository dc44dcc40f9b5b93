"""What the user's Claude Code demands of every agent: its denials, secrets and guarded files."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcp_agents.agents.claude import rules, scripts, user
from mcp_agents.agents.claude.user import Source
from mcp_agents.agents.terms import Denial, Restrictions
from mcp_agents.jsonl import Json

SECRET_VARIABLES = (
    *user.KEY_VARIABLES,
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
    "CLAUDE_CODE_OAUTH_REFRESH_TOKEN",
)
# Each provider's switch, with its usual folder and the variable that names another file.
CLOUD_LOGINS = {
    "CLAUDE_CODE_USE_BEDROCK": (".aws", "AWS_SHARED_CREDENTIALS_FILE"),
    "CLAUDE_CODE_USE_VERTEX": (".config/gcloud", "GOOGLE_APPLICATION_CREDENTIALS"),
}


def restrictions(folders: Sequence[Path]) -> Restrictions:
    """A folder's denials hold whether or not it is trusted, as they can only take away."""
    sources = [user.user_source(), *user.project_sources(folders), *user.managed_sources()]
    sandboxes = [(source.known.sandbox, source.base) for source in sources]
    denials = {denial for source in sources for denial in source.denials(folders)}
    reopened = [
        Path(rules.sandbox_path(path, base))
        for sandbox, base in sandboxes
        for path in sandbox.filesystem.allowRead
    ]
    for sandbox, base in sandboxes:
        denials.update(rules.sandbox_denial(file.path, base) for file in sandbox.credentials.files)
        for path in sandbox.filesystem.denyRead:
            denials.update(rules.excepting(rules.sandbox_denial(path, base), reopened))
    denials |= {Denial(os.path.realpath(each.folder), each.pattern) for each in denials}
    variables = [each.name for sandbox, _ in sandboxes for each in sandbox.credentials.envVars]
    guarded = [script for source in sources for script in scripts.named_in(source, folders)]
    guarded += _link_targets([user.config_dir(), *(folder / ".claude" for folder in folders)])
    return Restrictions(
        secrets=_secrets(sources),
        secret_variables=[*SECRET_VARIABLES, *variables],
        denials=sorted(denials),
        guarded_names=[".claude", ".mcp.json"],
        guarded_paths=[user.config_dir(), user.record_file(), user.stand_ins_dir(), *guarded],
        find_trusted_projects=_trusted_projects,
    )


def _trusted_projects() -> list[Path]:
    record = user.read_record()
    return list(filter(record.accepted, map(Path, record.projects)))


def _secrets(sources: Sequence[Source]) -> list[Path]:
    home = Path.home()
    paths = [
        user.login_file(),
        user.record_file(),
        home / ".claude.json",
        home / ".config/anthropic",
    ]
    paths += [
        user.config_dir() / name for name in (".credentials.json", "settings.json", "backups")
    ]
    paths += home.glob(".claude.json.*")
    paths += [each.file for each in sources if each.known.env.keys() & set(SECRET_VARIABLES)]
    paths += _cloud_logins(sources)
    if sys.platform == "darwin":
        paths.append(home / "Library/Keychains")
    return paths


def _cloud_logins(sources: Sequence[Source]) -> Iterator[Path]:
    """On Bedrock or Vertex, the cloud's credentials are Claude's login."""
    env: Json = dict(os.environ)
    for source in sources:  # A file can add to what is hidden, but not take from it.
        env |= {name: value for name, value in source.known.env.items() if user.normalised(value)}
    for switch, (folder, variable) in CLOUD_LOGINS.items():
        if user.normalised(env.get(switch)):
            yield Path.home() / folder
            if os.path.isabs(file := str(env.get(variable, ""))):
                yield Path(file)


def _link_targets(trees: Sequence[Path]) -> list[Path]:
    """Settings and skills can name hooks, wherever a link keeps them."""
    paths = [tree / name for tree in trees for name in (*user.PROJECT_FILES, *user.TREES)]
    paths += [entry for tree in trees for name in user.TREES for entry in tree.glob(f"{name}/*")]
    return [path.resolve() for path in paths if os.path.islink(path)]
