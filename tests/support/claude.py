"""Short ways to set up a user's Claude Code, and to give it work through a bridge."""

import json
import shutil

from tests.support.client import open_stdio
from tests.support.scripted_anthropic import directive
from tests.support.world import BRIDGE


def bridge(world, *flags, **options):
    return world.bridge("--provider", "claude", *flags, **options)


def bridge_with_mounts(world, mounts):
    """A bridge in a mount namespace of its own, where the shell command `mounts` has run."""
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    return open_stdio([*argv, str(BRIDGE), "--provider", "claude"], world.env, world.project)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def configure(world, **settings):
    return put(world.home / ".claude/settings.json", settings)


def trust(world, **record):
    projects = {str(world.project): {"hasTrustDialogAccepted": True}}
    put(world.home / ".claude.json", {"projects": projects, **record})


def hook(command, **more):
    return [{"hooks": [{"type": "command", "command": command, **more}]}]


def tree(folder):
    """Everything outside .git, directories included."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts)
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in paths}


async def review(client, cwd, *steps):
    job = await client.call("claude-start", prompt=directive(*steps), cwd=cwd)
    (entry,) = (await client.call("claude-wait", jobIds=[job["jobId"]]))["jobs"]
    return entry


async def read(client, cwd, *steps, **more):
    prompt = directive(*steps)
    return await client.call("claude", prompt=prompt, cwd=cwd, sandbox="read-only", **more)


async def write(client, cwd, *steps, **more):
    prompt = directive(*steps)
    return await client.call("claude", prompt=prompt, cwd=cwd, sandbox="workspace-write", **more)


def remove_sandbox(world):
    for program in ("git", "ls", "cat", "touch", "sh", "bash", "env"):
        world.link(program, shutil.which(program))
    world.env["PATH"] = str(world.bin)
