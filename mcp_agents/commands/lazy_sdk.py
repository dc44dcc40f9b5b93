"""Keeps the parts of the SDK that a server has no use for from being loaded.

The SDK's own imports of them are made lazy, so an SDK that does need one is slower, but right.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
lazy from collections.abc import Sequence
lazy from types import ModuleType

NEVER_USED = ("mcp.client", "mcp.server.auth", "mcp.server.mcpserver")
WEB_STACK = ("sse_starlette", "starlette")


class _Packages(tuple[str, ...]):
    """As a module's `__lazy_modules__`, it makes each import from these packages lazy."""

    def __contains__(self, module: object) -> bool:
        return str(module).startswith(self)


class _Loader(SourceFileLoader):
    deferred: _Packages

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = self.deferred
        super().exec_module(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] == "mcp" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def defer_unused_parts(transport: str) -> None:
    _Loader.deferred = _Packages(NEVER_USED if transport == "http" else NEVER_USED + WEB_STACK)
    sys.meta_path.insert(0, _Finder())
    # sse_starlette loads uvicorn only to patch it, and does without. We serve with hypercorn.
    sys.modules["uvicorn"] = None  # type: ignore[assignment]
