"""One line of `doctor`'s report."""

from typing import Literal

import msgspec

SECONDS_FOR_A_CHECK = 30


class Finding(msgspec.Struct, omit_defaults=True):
    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


def failure(check: str, message: str) -> Finding:
    """From one of our own messages, which all read "cause; way out"."""
    detail, _, fix = message.partition("; ")
    return Finding(check, "fail", detail, fix or "correct that")
