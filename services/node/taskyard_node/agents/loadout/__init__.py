"""The instructions, skills, subagents, commands, hooks and MCP servers that an agent starts with."""
