"""Where the original's providers differ from each other in form. Any other agent gets the rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Conventions:
    # Bad arguments are JSON-RPC errors, there are (empty) lists of resources and prompts, and a
    # status has the offsets of the commentary in place of `next`.
    is_codex: bool = False
    has_wait: bool = True
    argument_names: Mapping[str, str] = field(default_factory=dict)
    error_codes: Mapping[str, str] = field(default_factory=dict)
    # A blocking call that ends with one of these codes gets a JSON-RPC error, and no result.
    unanswered_codes: tuple[str, ...] = ()


_CODEX_ARGUMENTS = {"effort": "model_reasoning_effort"}
_CODEX_CODES = {
    "job_capacity_full": "capacity_exceeded",
    "server_shutting_down": "codex_server_shutting_down",
}
_CODEX = Conventions(is_codex=True, argument_names=_CODEX_ARGUMENTS, error_codes=_CODEX_CODES)
_LEGACY_UNANSWERED = ("codex_idle_timeout", "codex_hard_timeout", "codex_turn_interrupted")
_EXCEPTIONS = {
    "codex": _CODEX,
    "codex-legacy": replace(_CODEX, has_wait=False, unanswered_codes=_LEGACY_UNANSWERED),
}


def of(provider: str) -> Conventions:
    return _EXCEPTIONS.get(provider) or Conventions()
