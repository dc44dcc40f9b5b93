"""How MCP reaches the server: the fast front, stdio and HTTP."""
