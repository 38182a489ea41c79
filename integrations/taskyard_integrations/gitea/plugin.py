"""`taskyard bridge gitea`."""

from pathlib import Path
from typing import Any

from taskyard_integrations.bridge.http import Secret
from taskyard_integrations.contract import BridgeContext, Flag, TrackerPlugin
from taskyard_integrations.forge.settings import FLAGS, Settings
from taskyard_integrations.forge.tracker import ForgeTracker
from taskyard_integrations.gitea.api import Api
from taskyard_integrations.gitea.forge import Gitea


def _create(context: BridgeContext, token_file: Path | None, **flags: Any) -> ForgeTracker:
    settings = Settings.of(context, **flags)
    api = Api(
        settings.url, Secret("GITEA_TOKEN", "--token-file", token_file), context.request_timeout_seconds
    )
    return ForgeTracker(context, Gitea(api, settings), settings)


PLUGIN = TrackerPlugin(
    "Open and follow pull requests on Gitea or Forgejo. With --executor, also take labelled issues.",
    _create,
    [
        Flag("repository", "OWNER/NAME", "The repository on the server."),
        Flag("--url", "URL", "The server.", required=True),
        Flag("--token-file", "FILE", "The token; $GITEA_TOKEN if absent.", Path),
        *FLAGS,
    ],
    needs_executor=False,
)
