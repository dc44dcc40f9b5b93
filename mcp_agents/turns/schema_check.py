"""A program that reads `[schema, answer or null]` and prints what is wrong, if anything.

It quotes no value, since a problem goes into an error's message.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import jsonschema_rs
import msgspec


def _refuse_download(uri: str) -> NoReturn:
    raise LookupError(uri)


def _place(path: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return ("$" + "".join(steps))[:200]


def problem(schema: Any, answer: str | None) -> str:
    try:
        validator = jsonschema_rs.validator_for(
            schema, retriever=_refuse_download, validate_formats=False
        )
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            return "has a $ref or $schema that is not within it"
        return f"is not a valid JSON Schema at {_place(error.instance_path)}"
    except jsonschema_rs.ReferencingError, ValueError:
        return "has a $ref or $schema that is not within it"
    if answer is None:
        return ""
    try:
        validator.validate(msgspec.json.decode(answer))
    except jsonschema_rs.ValidationError as error:
        keyword = error.schema_path[-1] if error.schema_path else "false"
        return f"does not match outputSchema at {_place(error.instance_path)} ({keyword})"
    except msgspec.DecodeError, RecursionError, ValueError:
        return "is not JSON"
    return ""


if __name__ == "__main__":
    sys.stdout.buffer.write(problem(*json.load(sys.stdin.buffer)).encode())
