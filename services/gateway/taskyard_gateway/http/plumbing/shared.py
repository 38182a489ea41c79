"""The state that all HTTP requests share."""

from dataclasses import dataclass

from taskyard_common.settings import Settings
from taskyard_gateway.access.provider import Provider
from taskyard_gateway.access.sessions import Sessions
from taskyard_gateway.handlers.base import Handlers
from taskyard_gateway.handlers.polling_nodes import PollingNodes
from taskyard_gateway.http.plumbing.feeds import Feeds
from taskyard_gateway.lifecycle import Lifecycle


@dataclass(frozen=True)
class Shared:
    handlers: Handlers
    sessions: Sessions
    lifecycle: Lifecycle
    feeds: Feeds
    nodes: PollingNodes
    cookie_name: str
    settings: Settings
    provider: Provider
