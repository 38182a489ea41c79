"""Whether a sandboxed agent can reach its own model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from taskyard.errors import Code, TaskyardError, invalid
from taskyard_common.addresses import AllowList, entry_for
from taskyard_node.machine import mirrors
from taskyard_node.sandbox.network.routes import Routes
from taskyard_node.sandbox.variables import inherited

if TYPE_CHECKING:
    from taskyard_node.agents.agent import Agent


async def missing_allowance(agent: "Agent[Any]", node_wide: Sequence[str]) -> str | None:
    """The entry that its allow_hosts lacks, if any."""
    try:
        if not (url := agent.model_url()):
            return None
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError as error:
        raise invalid(f"Cannot tell where {agent.name}'s model is: {error}") from None
    allowed = AllowList([*node_wide, *agent.config.allow_hosts, *mirrors.current().hosts])
    try:
        await Routes(allowed, inherited() | agent.env).find(parts.scheme, host, port)
    except TaskyardError as error:
        if error.code is not Code.PERMISSION_DENIED:
            raise
        return entry_for(host, port)
    return None
