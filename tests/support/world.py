"""A scratch user: a HOME, a git project, scripted models, and an environment built from nothing."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import psutil
import trio

from tests.support.client import open_stdio
from tests.support.scripted_anthropic import ScriptedAnthropic
from tests.support.scripted_openai import ScriptedOpenAI

REPOSITORY = Path(__file__).resolve().parents[2]
BRIDGE = Path(sys.executable).with_name("mcp-agents")
CODEX, OLD_CODEX, CLAUDE = "codex-0.182.0", "codex-0.149.1", "claude-2.1.361"
DEVTOOLS = "chrome-devtools-mcp-1.17.0"
SETSID = (
    f"#!{sys.executable} -IS\nimport os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])"
)


def program_of(package):
    return REPOSITORY / ".tools" / package / "node_modules/.bin" / package.rpartition("-")[0]


def installed(package):
    """The program of a package that `make clis` installs."""
    program = program_of(package)
    assert program.exists(), f"{program} is missing; run `make clis`"
    return program


class World:
    def __init__(self, root, openai, anthropic):
        self.root, self.openai, self.anthropic = root, openai, anthropic
        self.home, self.project, self.bin = root / "home", root / "project", root / "bin"
        self._since = psutil.Process().create_time()
        self.codex_home = self.home / ".codex"
        self.state = self.home / ".local/state/mcp-agents"
        for directory in (self.codex_home, self.project, self.bin, root / "tmp"):
            directory.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "TMPDIR": str(root / "tmp"),
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            "SHELL": "/bin/bash",
            "GIT_CONFIG_NOSYSTEM": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            **anthropic.env,
        }
        self._supply_programs()
        self.configure_codex()
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        (self.project / "README.md").write_text("A project.\n")
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", ".")
        self.git("commit", "--quiet", "--message=Start")

    def _supply_programs(self):
        """One that is missing fails only the tests that run it, so unit tests need none."""
        self.link("mcp-agents", BRIDGE)
        self.link("codex", program_of(CODEX))
        self.link("claude", program_of(CLAUDE))
        homebrews = ("git-lfs", "rg") if sys.platform == "darwin" else ()
        for name in ("node", *homebrews):
            if program := shutil.which(name):
                self.link(name, program)
        # It is the server under another name, and Debian has it without a service.
        if program := shutil.which("redis-check-rdb"):
            self.link("redis-server", program)
        if not shutil.which("setsid"):
            self.script("setsid", SETSID)

    def link(self, name, target):
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).symlink_to(target)

    def script(self, name, text):
        """Put a program of the test's own first on PATH."""
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)
        return self.bin / name

    def configure_codex(self, top="", tables="", provider=""):
        """The user's config.toml: the scripted model as a custom provider, plus what is given."""
        (self.codex_home / "config.toml").write_text(
            "mcp_optional_startup_grace_ms = 30000\n"  # or a loaded machine loses slow servers
            f'model_provider = "scripted"\ncheck_for_update_on_startup = false\n{top}\n'
            "[analytics]\nenabled = false\n[features]\napps = false\nplugins = false\n"
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{self.openai.base_url}"\n'
            f"request_max_retries = 0\nstream_max_retries = 0\n{provider}\n{tables}\n"
        )

    def git(self, *arguments, cwd=None):
        command = ["git", *map(str, arguments)]
        return subprocess.check_output(command, cwd=cwd or self.project, env=self.env, text=True)

    async def run(self, *argv, stdin=b"", env=None, cwd=None):
        """Run a command as the user would. The result has `returncode`, `stdout` and `stderr`."""
        done = await trio.run_process(
            list(map(str, argv)),
            stdin=stdin,
            cwd=cwd or self.project,
            env=self.env | (env or {}),
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    @asynccontextmanager
    async def bridge(self, *flags, env=None, cwd=None, **options):
        """A bridge on stdio, and a client that has opened the connection."""
        argv, env = [str(BRIDGE), *map(str, flags)], self.env | (env or {})
        async with open_stdio(argv, env, cwd or self.project, **options) as client:
            yield client

    def processes(self, naming=""):
        """Live processes that this world started, optionally with `naming` in their argv."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, SystemError):
                young = process.create_time() >= self._since  # Reading every environ is slow.
                if young and self._started(process) and naming in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def _started(self, process):
        if home := process.environ().get("HOME"):
            return home == str(self.home)
        # A server's title overwrites its environment, and macOS hides that of its own programs.
        return Path(process.cwd()).is_relative_to(self.root)

    def survivors(self, patience=5):
        deadline = time.monotonic() + patience
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return left


@contextmanager
def open_world():
    """Fails if any process that the world started is still alive 5 s after the block."""
    # Not under /tmp, where a workspace-write sandbox may write anyway.
    root = Path(tempfile.mkdtemp(prefix="mcp-agents-", dir="/var/tmp")).resolve()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, root, ignore_errors=True)
        stack.callback(os.umask, os.umask(0o022))
        models = stack.enter_context(ScriptedOpenAI()), stack.enter_context(ScriptedAnthropic())
        world = World(root, *models)
        leaked = []
        try:
            yield world
        finally:
            for process in world.survivors():
                with suppress(psutil.Error):
                    leaked.append(process.cmdline())
                    process.kill()
        assert not leaked, f"left running: {leaked}"


@contextmanager
def watch_for_stalls(world):
    """Fails if a step held the event loop of one of the world's bridges for long."""
    stalls = world.root / "stalls"
    world.env["PYTHONPATH"] = str(REPOSITORY / "tests/support/stalls")
    world.env["STALLS_FILE"] = str(stalls)
    yield
    assert not stalls.exists(), f"the event loop was held:\n{stalls.read_text()}"


def kill_all(processes):
    """The first one's death may take the others along before it is their turn."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


async def until(condition, patience=30):
    """Poll until `condition()` is true, and return its value."""
    with trio.fail_after(patience):
        while not (value := condition()):
            await trio.sleep(0.02)
    return value
