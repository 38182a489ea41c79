"""Whether a sandboxed agent can reach its own model."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from taskyard.addresses import AllowList
from taskyard.errors import Code, TaskyardError, invalid

if TYPE_CHECKING:
    from taskyard_node.agents.agent import Agent


async def missing_allowance(agent: "Agent[Any]") -> str | None:
    """The entry that its allow_hosts lacks, if any."""
    try:
        if not (url := agent.model_url()):
            return None
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError as error:
        raise invalid(f"Cannot tell where {agent.name}'s model is: {error}") from None
    try:
        await AllowList(agent.config.allow_hosts).resolve(host, port)
    except TaskyardError as error:
        if error.code is not Code.PERMISSION_DENIED:
            raise
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return None
