"""The coding agents behind the bridge. They know nothing of jobs, tools or MCP."""
