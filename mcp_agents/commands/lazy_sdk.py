"""Keeps the SDK's client, with its HTTP and OAuth stacks, out of a server: 12 MiB and 0.1 s.

The SDK's two outer packages import everything in their `__init__`. Here each runs only if one of
its own names is asked for, so an SDK that does need them is slower to load, but still right.
"""

import importlib.util
import sys


def _defer(name: str) -> None:
    spec = importlib.util.find_spec(name)
    assert spec and spec.loader
    package, run = importlib.util.module_from_spec(spec), spec.loader.exec_module

    def load(attribute: str) -> object:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if importlib.util.find_spec(f"{name}.{attribute}"):
            return importlib.import_module(f"{name}.{attribute}")
        del vars(package)["__getattr__"]
        run(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load
    sys.modules[name] = package


def defer_sdk_packages() -> None:
    for name in ("mcp", "mcp.server"):
        _defer(name)
    vars(sys.modules["mcp"])["server"] = sys.modules["mcp.server"]
