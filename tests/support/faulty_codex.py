"""Real Codex behind a filter, for the faults that it cannot be made to show by itself.

Rules are read from the file $FAULTS for each line, so a test can change them as it goes. A rule
applies to lines, in either direction, that contain its "on". It may "drop" or "delay" the line,
"pad" it with that many bytes, turn the match "into" other text, or send the bridge something
"before" it, where THREAD is the line's thread id.
"""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

writing = threading.Lock()


def install(world, *rules):
    """Put the filter in front of the world's Codex, or replace its rules."""
    codex, file = world.bin / "codex", world.root / "faults.json"
    file.with_suffix(".new").write_text(json.dumps(rules))
    file.with_suffix(".new").replace(file)
    if codex.is_symlink():
        run = f'FAULTS={file} exec {sys.executable} -I {__file__} {codex.resolve()} "$@"'
        world.script("codex", f"#!/bin/sh\n{run}\n")


def write(stream, data):
    stream.write(data)
    stream.flush()


def to_bridge(data):
    with writing:
        write(sys.stdout.buffer, data)


def relay(source, send):
    with suppress(OSError):
        for line in source:
            for rule in json.loads(Path(os.environ["FAULTS"]).read_text()):
                if rule["on"].encode() not in line:
                    continue
                if text := rule.get("before"):
                    thread = re.search(rb'"threadId":"([^"]*)"', line)
                    to_bridge(text.encode().replace(b"THREAD", thread[1] if thread else b""))
                line = line.replace(b'"text":"', b'"text":"' + b"x" * rule.get("pad", 0), 1)
                line = line.replace(rule["on"].encode(), rule.get("into", rule["on"]).encode())
                if delay := rule.get("delay"):
                    threading.Timer(delay, send, [line]).start()
                line = b"" if delay or rule.get("drop") else line
            send(line)


def main():
    codex = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def inward():
        relay(sys.stdin.buffer, lambda line: write(codex.stdin, line))
        with suppress(OSError):
            codex.stdin.close()

    threading.Thread(target=inward, daemon=True).start()
    relay(codex.stdout, to_bridge)
    os._exit(codex.wait())


if __name__ == "__main__":
    main()
