"""Commands that try to outlive their parents, and the Mac's process model imposed on Linux."""

import shlex
import subprocess
import sys
from pathlib import Path


def daemon(name):
    """A shell command that leaves, by a fast double fork, a process with `name` in its argv."""
    code = (
        "import os, time\n"
        "if os.fork(): os._exit(0)\n"
        "os.setsid()\n"
        "if os.fork(): os._exit(0)\n"
        "time.sleep(300)"
    )
    command = [sys.executable, "-IS", "-c", f"exec({code!r})", name]
    return f"{shlex.join(command)} >/dev/null 2>&1"


def redis(name):
    """A daemon that overwrites its environment with a title. It listens on the socket `name`."""
    return f"redis-server --daemonize yes --port 0 --unixsocket {name} --pidfile {name}.pid"


def redis_servers(world, name=""):
    """Those that have set their titles."""
    return world.processes(f"redis-server unixsocket:{name}")


def build_mac_model(directory):
    """The environment that imposes it."""
    library = directory / "mac_model.so"
    source = Path(__file__).with_name("mac_model.c")
    options = ["-shared", "-fPIC", "-Wall", f'-DBIRTHS="{directory}"']
    subprocess.run(["cc", *options, "-o", library, source, "-ldl"], check=True)
    return {"LD_PRELOAD": str(library)}
