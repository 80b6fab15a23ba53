"""The reasoner over HTTP and over MCP."""
