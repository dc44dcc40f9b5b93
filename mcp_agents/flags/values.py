"""The kinds of value that a flag takes. Each raises `ValueError` with what the text must be."""

import os
lazy import json
lazy import shlex
lazy from collections.abc import Callable


def _require(condition: object, expected: str) -> None:
    if not condition:
        raise ValueError(expected)


def choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        _require(text in choices, "one of " + ", ".join(choices))
        return text

    return parse


def integer(low: int, high: float = float("inf")) -> Callable[[str], int]:
    def parse(text: str) -> int:
        bounds = f"from {low}" + (f" to {high}" if high < float("inf") else " up")
        _require(text.isdecimal() and low <= int(text) <= high, f"a whole number {bounds}")
        return int(text)

    return parse


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def seconds(text: str) -> float:
    _require(_is_number(text), "a number of seconds, 0 or more")
    return float(text)


def positive_seconds(text: str) -> float:
    _require(_is_number(text) and float(text), "a number of seconds above 0")
    return float(text)


def boolean(text: str) -> bool:
    return choice("true", "false")(text) == "true"


def word(text: str) -> str:
    _require(text.strip(), "some text")
    return text


def names(text: str) -> tuple[str, ...]:
    found = tuple(name.strip() for name in text.split(","))
    _require(all(found), "names separated by commas")
    return found


def absolute_path(text: str) -> str:
    _require(os.path.isabs(text), "an absolute path")
    return text


def viewport(text: str) -> str:
    sides = text.split("x")
    are_numbers = all(side.isascii() and side.isdigit() and side[0] != "0" for side in sides)
    _require(len(sides) == 2 and are_numbers, "WIDTHxHEIGHT, such as 1440x900")
    return text


def strings(text: str, split: Callable[[str], list[str]] = lambda text: [text]) -> tuple[str, ...]:
    try:
        found = json.loads(text) if text.lstrip().startswith("[") else split(text)
    except ValueError:
        found = []
    valid = found and all(isinstance(item, str) and item for item in found)
    _require(valid, "text with balanced quotes, or a JSON array of non-empty strings")
    return tuple(found)


def command(text: str) -> tuple[str, ...]:
    return strings(text, shlex.split)
