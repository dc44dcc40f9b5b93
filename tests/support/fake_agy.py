"""A stand-in for Antigravity's `agy`, written from its changelog. The real one was never run.

The prompt's first word picks a behaviour. Any other prompt is answered with a description of the
run, as JSON.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

SWITCHES = ("--sandbox", "--disable-slash-commands")
OPTIONS = ("--output-format", "--print-timeout", "-p")


def install(world):
    world.script("agy", f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")


def main():
    if sys.argv[1:] == ["--version"]:
        print("1.5.4")
        return 0
    given, words = {}, iter(sys.argv[1:])
    for word in words:
        if word.startswith(("--model=", "--effort=")):
            given.update([word.split("=", 1)])
            continue
        given[word] = next(words) if word in OPTIONS else True
        if word not in SWITCHES + OPTIONS or str(given[word]).startswith("-"):
            print(f"flag provided but not defined: {word}", file=sys.stderr)
            return 2

    def answer(response, stderr="", **fields):
        output = {"conversation_id": "c1", "status": "SUCCESS", "response": response, "usage": {}}
        as_json = given.get("--output-format") == "json"
        print(json.dumps(output | fields) if as_json else response, flush=True)
        print(stderr, file=sys.stderr, flush=True)

    stdin = sys.stdin.read()  # Early releases hung on an open stdin.
    Path("project.json").write_text("{}")
    match given["-p"].split()[0]:
        case "nothing":
            pass
        case "denied":
            answer("", denied_actions=["write_file"])
        case "timeout-notice":
            answer("Half of", "[agy] print timeout after 5m0s")
        case "timeout-reason":
            answer("Half of", finished_reason="print_timeout")
        case "slow":
            time.sleep(int(given["--print-timeout"].removesuffix("ms")) / 1000)
            answer("Half of", 'AGY_ERROR: {"code":"timeout"}', finished_reason="print_timeout")
            return 3
        case "failure":
            answer("Half of", 'AGY_ERROR: {"message":"model overloaded"}')
            return 3
        case "quota":
            answer("", status="ERROR", error={"message": "quota reached"})
            return 3
        case "interrupted":
            answer("Half of", finished_reason="interrupted")
        case "notices":
            print("A new version is available")
            answer("Half of", status="ERROR")
            print("Goodbye")
        case "leftover":
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            answer("Whole")
        case "linger":
            answer("Whole")
            time.sleep(600)
        case "hang":
            subprocess.run(["sleep", "600"], start_new_session=True)
        case "flood":
            print("x" * (11 << 20))
        case _:
            answer(json.dumps({"given": given, "cwd": os.getcwd(), "stdin": stdin}) + "\n\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
