"""Parses the arguments of a command for people. A mistake is a `UsageError`."""

import argparse
import re
from typing import Any, NoReturn

from mcp_agents import flags
from mcp_agents.commands import COMMANDS


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, about: str = "") -> None:
        about = about or COMMANDS[command][1]
        super().__init__(f"mcp-agents {command}", description=about, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise flags.UsageError(message)

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        options, strays = self.parse_known_args(arguments)
        if strays:
            raise flags.unknown(strays[0], self._own_options())
        return options

    def parse_with_flags(self, arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
        """Also takes the bridge's own flags, and returns those that were given as words."""
        own = self._own_options()
        for name, flag in flags.FLAGS.items():
            if name not in (*own, "--provider", "--transport"):
                how: dict[str, Any] = {"action": "append"}
                if not flag.value:
                    how = {"action": "append_const", "const": "true"}
                self.add_argument(name, dest=name, default=[], help=argparse.SUPPRESS, **how)
        options, strays = self.parse_known_intermixed_args(arguments)
        if strays:
            raise flags.unknown(strays[0], [*own, *flags.FLAGS])
        given = ((name, getattr(options, name, ())) for name in flags.FLAGS)
        return options, [f"{name}={value}" for name, values in given for value in values]

    def _own_options(self) -> list[str]:
        return re.findall(r"--[\w-]+", self.format_usage())


def not_blank(text: str) -> str:
    """The type of an argument for which an unset shell variable must not pass."""
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty; give a value, or leave it out")
    return text
