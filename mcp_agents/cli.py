"""The `mcp-agents` command."""

import os
import sys

from mcp_agents import __version__, flags
from mcp_agents.commands import COMMANDS


def _dispatch(arguments: list[str]) -> int:
    module = None
    # What follows one of these flags is only its value.
    valued = {name for name, flag in flags.FLAGS.items() if flag.value}
    pairs = zip(["", *arguments], arguments, strict=False)
    asked = {word for previous, word in pairs if previous not in valued}
    if arguments and arguments[0] in COMMANDS:
        module = COMMANDS[arguments.pop(0)][0]
    elif arguments and not arguments[0].startswith("-"):
        raise flags.unknown(arguments[0], COMMANDS)
    elif asked & {"--help", "-h"}:
        module = "usage"
    elif asked & {"--version", "-v"}:
        print(f"mcp-agents v{__version__}")
        return 0
    if module:
        import importlib

        return int(importlib.import_module(f"mcp_agents.commands.{module}").main(arguments))

    from mcp_agents.commands import serve

    return serve.main(flags.parse(arguments, os.environ))


def main() -> int:
    if sys.platform == "win32":
        sys.exit("error: mcp-agents does not run on native Windows; use it inside WSL")
    try:
        return _dispatch(sys.argv[1:])
    except flags.UsageError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has left, as in `mcp-agents result JOB | head`.
        os._exit(0)
