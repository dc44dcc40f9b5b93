"""What `acquire` printed, and the release that follows from it.

The output goes to files, so that it outlives the bridge. The lease's keeper runs this module as a
program, `python -I -S record.py DIRECTORY SESSION REASON COMMAND...`, however the lease ends. Thus
there is no moment at which a lease exists and only the bridge knows its name.
"""

import os
import shutil
import signal
import sys

MAX_BYTES = 10 << 20
STREAMS = ("stdout", "stderr")


def capturing(directory: str, argv: list[str]) -> list[str]:
    """`argv`, with its streams in `directory`. A pipe would break under it if the bridge died."""
    redirect = 'exec "$@" </dev/null >>"$0/stdout" 2>>"$0/stderr"'
    return ["/bin/sh", "-c", redirect, directory, *argv]


def read(directory: str, stream: str) -> str:
    with open(os.path.join(directory, stream), "rb") as file:
        return file.read(MAX_BYTES).decode("utf-8-sig", "replace")


def pairs(text: str) -> list[tuple[str, str]]:
    lines = (line.removesuffix("\r").partition("=") for line in text.split("\n"))
    return [(key, value) for key, equals, value in lines if equals and key.isidentifier()]


def generation_in(text: str) -> str:
    return next((value for key, value in pairs(text) if key == "generation"), "")


def fault(text: str, port: int) -> str | None:
    """What keeps `text` from being a ready record for `port`. Its values may be secret."""
    fields: dict[str, str] = {}
    for key, value in pairs(text):
        if key in fields:
            return f"has {key[:100]} twice"
        fields[key] = value
    required = {
        "record_version": "1",
        "state": "ready",
        "local_cdp_port": str(port),
        "browser_url": f"http://127.0.0.1:{port}",
    }
    for key, value in required.items():
        if fields.get(key) != value:
            return f"lacks the line {key}={value}"
    return None if fields.get("generation") else "names no generation"


def release(directory: str, session: str, reason: str, *command: str) -> None:
    """Become the lease command's `release`, if `acquire` has named a generation."""
    try:
        generation = generation_in(read(directory, "stdout"))
        os.unlink(os.path.join(directory, "stdout"))  # Only one release can get past this.
    except FileNotFoundError:
        generation = ""
    shutil.rmtree(directory, ignore_errors=True)
    if generation:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        arguments = ["--session", session, "--generation", generation, "--reason", reason]
        os.execvp(command[0], [*command, "release", *arguments])


if __name__ == "__main__":
    release(*sys.argv[1:])
