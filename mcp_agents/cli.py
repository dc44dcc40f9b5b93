"""The `mcp-agents` command."""

import os
import sys
lazy import importlib

from mcp_agents import __version__, flags
from mcp_agents.commands import COMMANDS
lazy from mcp_agents.commands import output, serve


def _options_among(arguments: list[str]) -> set[str]:
    """The arguments, less each one that is only the value of the flag before it."""
    valued = {name for name, flag in flags.FLAGS.items() if flag.value}
    pairs = zip(["", *arguments], arguments, strict=False)
    return {word for previous, word in pairs if previous not in valued}


def _run_command(module: str, arguments: list[str]) -> int:
    output.outlast_readers()
    return int(importlib.import_module(f"mcp_agents.commands.{module}").main(arguments))


def _dispatch(arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        command, *rest = arguments
        if command not in COMMANDS:
            raise flags.unknown(command, COMMANDS)
        return _run_command(COMMANDS[command][0], rest)
    options = _options_among(arguments)
    if options & {"--help", "-h"}:
        return _run_command("usage", arguments)
    if options & {"--version", "-v"}:
        print(f"mcp-agents v{__version__}")
        return 0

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
