"""The agents behind the bridge. Only the chosen one is imported."""

import importlib

from mcp_agents.jobs.runtime import Provider, Runtime
from mcp_agents.tools import Arguments, Call, Reply, Tool


class Anything(Arguments, forbid_unknown_fields=False):
    pass


async def _pong(runtime: Runtime, arguments: Anything, call: Call) -> Reply:
    return Reply("pong")


PING = Tool("ping", "Check that the bridge answers. Starts no agent.", "reads", Anything, _pong)


def load(name: str) -> Provider:
    provider: Provider = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").PROVIDER
    return provider
