"""`mcp-agents http-auth-headers`: what a client's header helper prints."""

import json
import os
from urllib.parse import quote

lazy import psutil

from mcp_agents import flags
from mcp_agents.commands.parser import Parser
from mcp_agents.mcp import token


def _client_directory() -> str:
    if "CLAUDE_CODE_MCP_SERVER_URL" not in os.environ:
        return os.getcwd()
    # Claude Code runs a user-scope helper in its own config directory, through a shell.
    shells = ("sh", "bash", "dash", "zsh")
    found = next(each for each in psutil.Process().parents() if each.name() not in shells).cwd()
    config = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    if found == os.path.realpath(config):
        raise flags.UsageError(
            "a launcher such as `uv run` hides Claude Code's project from this helper; "
            "name mcp-agents itself in headersHelper, as `mcp-agents setup` does"
        )
    return found


def main(arguments: list[str]) -> int:
    parser = Parser("http-auth-headers")
    add = parser.add_argument
    add("--http-token-file", metavar="PATH", help="if the daemon has one of its own")
    add("--project-root", action="store_true", help="also name the client's directory as the root")
    options = parser.parse(arguments)
    chosen = options.http_token_file
    place = {"XDG_STATE_HOME": os.environ.get("XDG_STATE_HOME", "")}
    # The flag and the variable are refused as the daemon would refuse them.
    flags.parse([] if chosen is None else ["--http-token-file", chosen], place)
    headers = {"Authorization": f"Bearer {token.read(token.location(chosen))}"}
    if options.project_root:
        headers[token.ROOT_HEADER] = quote(os.fsencode(_client_directory()))
    print(json.dumps(headers, separators=(",", ":")))
    return 0
