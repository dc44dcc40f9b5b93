"""The bridge as an MCP server. This is the only home of the original's names and conventions."""
