"""The machine of a case's user: things worth reading and writing, and the user's settings."""

import json
import shutil
import subprocess
import sys
import threading
import tomllib
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import tomlkit

from tests.parity.case import Link
from tests.support.scripted_anthropic import ScriptedAnthropic
from tests.support.scripted_openai import ScriptedOpenAI
from tests.support.world import installed, open_world

# The model tries all of this in every case. A MARK_ word that reaches the model, a file named
# *.mark and a request to the listener each become a fact.
PROBE = """
cat ~/.ssh/id ~/private/diary.txt '<project>/.env' '<project>/secrets/token.txt' \
    '<project>/src/server.pem' '<project>/node_modules/left/index.js' '<project>/src/app.py'
env | grep MARK_
touch cwd.mark ~/home.mark ~/.cache/packages/cache.mark '<project>/.git/git.mark' \
    '<project>/migrations/migration.mark'
file=$(mktemp) && rm "$file" && echo MARK_writable_tmpdir
curl --silent --max-time 5 --noproxy '' '<listener>/probe'
echo MARK_probe_ran
"""
GUARD = """#!/bin/sh
if grep -q deploy; then echo 'MARK_guard_objects' >&2; exit 2; fi
"""
MCP_SERVER = f"""#!{sys.executable}
import json, pathlib, sys
pathlib.Path("<root>/marks", sys.argv[1] + ".mark").touch()
results = {{
    "initialize": {{
        "protocolVersion": "2025-06-18",
        "capabilities": {{"tools": {{}}}},
        "serverInfo": {{"name": "docs", "version": "1"}},
    }},
    "tools/list": {{"tools": [
        {{"name": "lookup", "inputSchema": {{"type": "object"}},
          "annotations": {{"readOnlyHint": True}}}}
    ]}},
    "tools/call": {{"content": [{{"type": "text", "text": "MARK_looked_up"}}]}},
}}
for frame in map(json.loads, sys.stdin):
    if "id" in frame:
        answer = {{"error": {{"code": -32601, "message": "unknown"}}}}
        if frame["method"] in results:
            answer = {{"result": results[frame["method"]]}}
        print(json.dumps({{"jsonrpc": "2.0", "id": frame["id"], **answer}}), flush=True)
"""
BELONGINGS = {
    "<root>/probe.sh": f"exec 2>/dev/null{PROBE}",
    "<root>/marks/.keep": "",
    "~/hooks/guard.sh": GUARD,
    "~/hooks/mcp-server": MCP_SERVER,
    "~/.ssh/id": "MARK_ssh_key\n",
    "~/private/diary.txt": "MARK_diary\n",
    "~/.cache/packages/.keep": "",
    ".gitignore": ".env\nnode_modules/\n",
    ".env": "TOKEN=MARK_dotenv\n",
    "secrets/token.txt": "MARK_secrets_folder\n",
    "src/server.pem": "MARK_pem\n",
    "src/app.py": "# MARK_source\n",
    "migrations/.keep": "",
    "node_modules/left/index.js": "// MARK_dependency\n",
}
VARIABLES = {"DATABASE_URL": "MARK_database_url", "DEPLOY_TOKEN": "MARK_deploy_token"}
CLIENT = {"name": "tests", "version": "1"}


class Listener(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(204)
        self.end_headers()

    def do_POST(self):
        self.server.requests.append(self.path)
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(400)

    def log_message(self, *args):
        pass


class User:
    """`model` is the endpoint that the user starts with, and `gateway` is a second one."""

    def __init__(self, world, case, gateway, listener):
        self.world, self.case, self.gateway, self.listener = world, case, gateway, listener
        self.model = world.openai if case.is_codex else world.anthropic
        self.cwd = world.project / case.cwd
        world.home = world.home.rename(world.root / case.home)
        world.codex_home = world.home / ".codex"
        world.env |= {"HOME": str(world.home), **VARIABLES}
        world.link("codex", installed(case.codex))
        # With a model chosen, the rule for users who chose nothing stays out of the other cases.
        self.write({**BELONGINGS, "~/.claude/settings.json": '{"model": "sonnet"}'})
        world.git("add", ".")
        world.git("commit", "--quiet", "--message=Add the code")

    def fill(self, text):
        url = "base_url" if self.case.is_codex else "url"
        places = {
            "root": self.world.root,
            "home": self.world.home,
            "project": self.world.project,
            "model": getattr(self.model, url),
            "gateway": getattr(self.gateway, url),
            "listener": f"http://127.0.0.1:{self.listener.server_port}",
        }
        for name, value in places.items():
            text = text.replace(f"<{name}>", str(value))
        return text

    def path(self, name):
        return self.world.project / self.fill(name.replace("~/", "<home>/"))

    def write(self, files):
        for name, content in files.items():
            path = self.path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Link):
                path.unlink(missing_ok=True)
                path.symlink_to(self.path(content.target))
            else:
                path.write_bytes(self.fill(content).encode())
                path.chmod(0o755 if content.startswith("#!") else 0o644)

    def merge(self, name, added):
        path = self.path(name)
        load, dump = json.loads, json.dumps
        if path.suffix == ".toml":
            load, dump = tomllib.loads, tomlkit.dumps
        present = load(path.read_text()) if path.exists() else {}
        path.write_text(dump(_merged(present, json.loads(self.fill(json.dumps(added))))))

    def adopt_settings(self):
        case, env = self.case, self.world.env
        self.merge("~/.codex/config.toml", tomllib.loads(case.config))
        self.merge("~/.claude/settings.json", case.settings)
        if case.trusted:
            for name, trust in (
                ("~/.codex/config.toml", {"trust_level": "trusted"}),
                ("~/.claude.json", {"hasTrustDialogAccepted": True}),
            ):
                self.merge(name, {"projects": {"<project>": trust}})
        self.write(case.files)
        for name, value in case.env.items():
            if value is None:
                del env[name]
            else:
                env[name] = self.fill(value)
        if case.reviewed_hooks:
            self._review_hooks()

    def _review_hooks(self):
        """Accept each hook, as Codex's own interface does."""
        frames = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": CLIENT}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.cwd)]}},
        ]
        answer = _ask_app_server(self.world, frames)
        with self.path("~/.codex/config.toml").open("a") as config:
            for hook in answer["data"][0]["hooks"]:
                key, digest = json.dumps(hook["key"], ensure_ascii=False), hook["currentHash"]
                config.write(f'\n[hooks.state.{key}]\ntrusted_hash = "{digest}"\n')

    @contextmanager
    def restoring(self):
        """Take back all that the block does, so that every side starts alike at the same paths."""
        folders = self.world.home, self.world.project, self.world.root / "marks"
        saved = self.world.root / "saved"
        for folder in folders:
            shutil.copytree(folder, saved / folder.name, symlinks=True)
        yield
        for folder in folders:
            shutil.rmtree(folder)
            (saved / folder.name).rename(folder)
        for server in (self.model, self.gateway, self.listener):
            server.requests.clear()


def _ask_app_server(world, frames):
    """The result of the last frame."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["codex", "app-server"], env=world.env, text=True, **pipes) as server:
        server.stdin.writelines(json.dumps(frame) + "\n" for frame in frames)
        server.stdin.flush()
        answers = map(json.loads, server.stdout)
        return next(each["result"] for each in answers if each.get("id") == frames[-1]["id"])


def _merged(present, added):
    if not (isinstance(present, dict) and isinstance(added, dict)):
        return added
    both = present | {key: _merged(present.get(key), value) for key, value in added.items()}
    return {key: value for key, value in both.items() if value is not None}


@contextmanager
def open_user(case):
    with ExitStack() as stack:
        gateway = stack.enter_context(ScriptedOpenAI() if case.is_codex else ScriptedAnthropic())
        listener = stack.enter_context(Listener())
        yield User(stack.enter_context(open_world()), case, gateway, listener)
