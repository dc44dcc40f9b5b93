"""Shorthands for tests of the Codex provider."""

import json
import os
import subprocess
from contextlib import suppress

import psutil
import trio

from tests.support.client import open_stdio
from tests.support.scripted_openai import login_tokens
from tests.support.world import BRIDGE, until

NO_TRAFFIC = "check_for_update_on_startup = false\n[analytics]\nenabled = false\n"
FULL_ACCESS = "--max-sandbox", "danger-full-access"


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


def seen(world):
    """All of the newest request to the model, as text."""
    return json.dumps(world.openai.requests[-1].body)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def trust(world, level="trusted"):
    return f'[projects."{world.project}"]\ntrust_level = "{level}"\n'


def touching_server(name, marker):
    return f'[mcp_servers.{name}]\ncommand = "touch"\nargs = ["{marker}"]\n'


async def shell(bridge, world, command, sandbox="read-only", **more):
    """A turn whose answer is the output of one command."""
    prompt = f"@shell {command}\n@final {{output}}"
    return await bridge.call("codex", **ask(world, prompt, sandbox, **more))


async def reviewed_hooks(world):
    """What Codex adds to its config when the user has reviewed all hooks, the project's too."""
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "t", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {}},
    ]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}

    def list_hooks():
        argv = [world.bin / "codex", "app-server"]
        with subprocess.Popen(argv, env=world.env, cwd=world.project, **options) as codex:
            for request in requests:
                codex.stdin.write(json.dumps(request).encode() + b"\n")
                codex.stdin.flush()
                frames = map(json.loads, codex.stdout)
                reply = next(frame for frame in frames if frame.get("id") == request["id"])
        return reply["result"]["data"][0]["hooks"]

    return "".join(
        f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n'
        for hook in await trio.to_thread.run_sync(list_hooks)
    )


def after(mounts):
    """Runs what follows in a mount namespace of its own, once this shell command has run there."""
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    if os.getuid():  # A Codex that took itself for root would use root's folder in /tmp.
        argv += ["unshare", f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"]
    return argv


def bridge_after(world, mounts, *flags):
    return open_stdio([*after(mounts), str(BRIDGE), *flags], world.env, world.project)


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
