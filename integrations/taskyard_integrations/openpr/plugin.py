"""`taskyard bridge openpr`."""

from pathlib import Path

from taskyard_integrations.bridge.http import Secret
from taskyard_integrations.contract import BridgeContext, Flag, TrackerPlugin
from taskyard_integrations.openpr.tracker import OpenPr, Settings

_LISTEN = "127.0.0.1:7430"


def _create(
    context: BridgeContext,
    url: str,
    openpr_project: str,
    bot: str,
    listen: str,
    token_file: Path | None,
    secret_file: Path | None,
) -> OpenPr:
    settings = Settings(
        url=url,
        project=openpr_project,
        bot=bot,
        token=Secret("OPENPR_TOKEN", "--token-file", token_file),
        secret=Secret("OPENPR_WEBHOOK_SECRET", "--secret-file", secret_file),
        listen=listen,
        poll=context.poll_seconds,
        timeout=context.request_timeout_seconds,
    )
    return OpenPr(context.client, settings)


PLUGIN = TrackerPlugin(
    "Run the AI tasks of an OpenPR bot.",
    _create,
    [
        Flag("--url", "URL", "The address of OpenPR's API.", required=True),
        Flag("--openpr-project", "ID", "The project's id in OpenPR.", required=True),
        Flag("--bot", "ID", "The bot's user id.", required=True),
        Flag("--listen", "HOST:PORT", f"Where to receive dispatches; {_LISTEN} if absent.", default=_LISTEN),
        Flag("--token-file", "FILE", "The bot's token; $OPENPR_TOKEN if absent.", Path),
        Flag("--secret-file", "FILE", "The webhook's secret; $OPENPR_WEBHOOK_SECRET if absent.", Path),
    ],
)
