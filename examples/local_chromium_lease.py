#!/usr/bin/env python3
"""A lease command that starts a headless Chromium on this machine, with an empty profile.

    mcp-agents --provider browser --browser_lease_command examples/local_chromium_lease.py

A real one would rent a machine and open a tunnel to its Chrome. docs/browser.md has the contract.
"""

from __future__ import annotations  # Apple's python3 is 3.9.

import argparse
import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNAVAILABLE, PORT_TAKEN = 69, 75
PREFIX = "chromium-lease-"
MAC_CHROME = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --use-mock-keychain"
)


def fail(status: int, message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)


def find_browser() -> str | None:
    names = ("chromium", "google-chrome", "chromium-browser", MAC_CHROME)
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


def acquire(port: int, viewport: str) -> None:
    program = find_browser()
    if not program:
        fail(UNAVAILABLE, "no Chromium on PATH; install it, or set CHROMIUM to its path")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        fail(PORT_TAKEN, f"port {port} is taken")
    box = Path(tempfile.mkdtemp(prefix=PREFIX))
    # Printed first: from here on the bridge calls `release`, even if this command fails.
    print(f"generation={box.name}", flush=True)
    argv = [program, *FLAGS.split(), f"--remote-debugging-port={port}"]
    argv += [f"--user-data-dir={box / 'profile'}", f"--window-size={viewport.replace('x', ',')}"]
    if os.geteuid() == 0:  # Chromium refuses to run as root with its sandbox.
        argv.append("--no-sandbox")
    with open(box / "pid", "w") as pid, open(box / "log", "wb") as log:
        fcntl.flock(pid, fcntl.LOCK_EX)  # Chromium inherits it, so it is held while that lives.
        options = {"stdout": log, "stderr": log, "pass_fds": [pid.fileno()]}
        chromium = subprocess.Popen([*argv, "about:blank"], start_new_session=True, **options)
        pid.write(str(chromium.pid))
    while "DevTools listening on" not in (output := (box / "log").read_text(errors="replace")):
        if chromium.poll() is not None:
            fail(UNAVAILABLE, f"Chromium exited:\n{output}")
        time.sleep(0.02)
    if f"ws://127.0.0.1:{port}/" not in output:
        fail(PORT_TAKEN, f"port {port} was taken while Chromium started")
    print("record_version=1\nstate=ready")
    print(f"local_cdp_port={port}\nbrowser_url=http://127.0.0.1:{port}")


def running(box: Path) -> int | None:
    """Chromium's pid. The lock, unlike the number, cannot come to mean another process."""
    with contextlib.suppress(FileNotFoundError, ValueError), open(box / "pid") as pid:
        try:
            fcntl.flock(pid, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(pid.read())
    return None


def release(box: Path) -> None:
    for signum in (signal.SIGTERM, signal.SIGKILL):
        if pid := running(box):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signum)
        deadline = time.monotonic() + 3
        while running(box) and time.monotonic() < deadline:
            time.sleep(0.02)
    shutil.rmtree(box, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Lease a local headless Chromium.")
    parser.add_argument("verb", choices=["acquire", "status", "release"])
    parser.add_argument("--local-cdp-port", type=int, default=9222)
    parser.add_argument("--viewport", default="1440x900")
    parser.add_argument("--generation", default="")
    for unused in ("--session", "--app-port", "--reason"):  # A local browser needs no tunnel.
        parser.add_argument(unused)
    arguments = parser.parse_args()
    if arguments.verb == "acquire":
        return acquire(arguments.local_cdp_port, arguments.viewport)
    if not arguments.generation.startswith(PREFIX) or "/" in arguments.generation:
        parser.error("--generation must be one that acquire printed")
    box = Path(tempfile.gettempdir(), arguments.generation)
    if arguments.verb == "release":
        release(box)
    elif not running(box):
        sys.exit(UNAVAILABLE)


if __name__ == "__main__":
    main()
