"""The fleet as MCP tools. None of them approves anything: that is left to a person."""
