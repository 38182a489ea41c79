"""`taskyard bridge board`."""

from collections.abc import Sequence

from taskyard.home import DEFAULT_ADDRESS, Home
from taskyard_integrations.board.tracker import Board
from taskyard_integrations.contract import BridgeContext, Flag, TrackerPlugin

_URL = "http://127.0.0.1:3080"
_COLUMNS = ("todo", "backlog")


def _create(context: BridgeContext, url: str, column: Sequence[str]) -> Board:
    owner = f"{Home().get('address', DEFAULT_ADDRESS)}/{context.client.project}"
    return Board(url, owner, column, context.poll_seconds, context.request_timeout_seconds)


PLUGIN = TrackerPlugin(
    "Run the cards of a dsh-task-board.",
    _create,
    [
        Flag("--url", "URL", f"DSH's address; {_URL} if absent.", default=_URL),
        Flag("--column", "NAME", "Take only todo, or only backlog.", list, _COLUMNS, choices=_COLUMNS),
    ],
)
