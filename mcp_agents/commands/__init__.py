"""What `mcp-agents` can be asked to do. Each module is imported only when it is chosen."""
