"""Shorthands for tests of the Codex provider."""

import json
from contextlib import suppress

import psutil

from tests.support.scripted_openai import login_tokens
from tests.support.world import until

NO_TRAFFIC = "check_for_update_on_startup = false\n[analytics]\nenabled = false\n"


def ask(world, prompt="Hello", sandbox="read-only", **more):
    """The arguments of a new thread in the world's project."""
    return {"prompt": prompt, "cwd": world.project, "sandbox": sandbox, **more}


async def finish(bridge, job):
    """The entry of a job once it has ended or needs an answer."""
    (entry,) = (await bridge.call("codex-wait", jobIds=[job["jobId"]]))["jobs"]
    return entry


async def running(world, command):
    """Wait for a command itself, rather than for the shell or sandbox that names it."""
    return await until(lambda: commands(world, command))


def commands(world, command):
    found = []
    for process in world.processes(command):
        with suppress(psutil.Error):
            found += [process] if process.cmdline() == command.split() else []
    return found


def native_servers(world):
    """Codex's own processes, without the Node.js launchers that they run under."""
    found = []
    for process in world.processes("app-server"):
        with suppress(psutil.Error):
            found += [process] if process.name() == "codex" else []
    return found


def prompts(world):
    return [request.prompt for request in world.openai.requests]


def use_openai(world, top=""):
    """Codex's built-in provider, pointed at the scripted model."""
    url = world.openai.base_url
    (world.codex_home / "config.toml").write_text(
        f'openai_base_url = "{url}"\nchatgpt_base_url = "{url}"\n{top}\n{NO_TRAFFIC}'
        "[features]\nenable_request_compression = false\n"
    )


def sign_in(world, refresh_token, lifetime):
    tokens = login_tokens(refresh_token, lifetime) | {"account_id": "dummy"}
    login = {"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    (world.codex_home / "auth.json").write_text(json.dumps(login))
    return {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": world.openai.base_url[:-2] + "oauth/token"}
