"""How each CLI is told of the node's MCP server. Outside a turn there is none, and these are empty."""

import json

from taskyard_node.agents.turn import Json
from taskyard_node.contract import Run

# On a busy node the default can pass, and the agent would go on without the tools.
_SECONDS_TO_START = 60


def claude_arguments(run: Run) -> list[str]:
    if not (server := run.tool_server):
        return []
    program, *args = server.command
    # Without alwaysLoad the model sees the tools only if it searches for them.
    entry = {"command": program, "args": args, "alwaysLoad": True, "timeout": server.timeout_seconds * 1000}
    servers = json.dumps({"mcpServers": {server.name: entry}})
    return [f"--mcp-config={servers}", f"--allowedTools=mcp__{server.name}"]


def codex_settings(run: Run) -> Json:
    if not (server := run.tool_server):
        return {}
    program, *args = server.command
    limits = {"startup_timeout_sec": _SECONDS_TO_START, "tool_timeout_sec": server.timeout_seconds}
    return {"mcp_servers": {server.name: {"command": program, "args": args, **limits}}}


def opencode_settings(run: Run) -> Json:
    if not (server := run.tool_server):
        return {}
    entry = {"type": "local", "command": list(server.command), "timeout": server.timeout_seconds * 1000}
    return {"mcp": {server.name: entry}}
