"""`taskyard bridge github`."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from taskyard.errors import invalid
from taskyard_integrations.bridge.http import Secret
from taskyard_integrations.contract import BridgeContext, Flag, TrackerPlugin
from taskyard_integrations.forge.settings import FLAGS, Settings
from taskyard_integrations.forge.tracker import ForgeTracker
from taskyard_integrations.github.api import Api
from taskyard_integrations.github.auth import App
from taskyard_integrations.github.forge import GitHub


def _create(
    context: BridgeContext,
    token_file: Path | None,
    app_id: str | None,
    app_key_file: Path | None,
    write_pause: timedelta,
    **flags: Any,
) -> ForgeTracker:
    settings = Settings.of(context, **flags)
    if bool(app_id) != bool(app_key_file) or (app_id and token_file):
        raise invalid("Give a token, or else both --app-id and --app-key-file")
    login = (
        App(app_id, app_key_file)
        if app_id and app_key_file
        else Secret("GITHUB_TOKEN", "--token-file", token_file)
    )
    api = Api(
        settings.url, settings.repository, login, context.request_timeout_seconds, write_pause.total_seconds()
    )
    return ForgeTracker(context, GitHub(api, settings), settings)


PLUGIN = TrackerPlugin(
    "Open and follow pull requests on GitHub. With --executor, also take labelled issues.",
    _create,
    [
        Flag("repository", "OWNER/NAME", "The repository on GitHub."),
        Flag(
            "--url",
            "URL",
            "A GitHub Enterprise Server, or https://NAME.ghe.com.",
            default="https://github.com",
        ),
        Flag("--token-file", "FILE", "The token; $GITHUB_TOKEN if absent.", Path),
        Flag("--app-id", "ID", "A GitHub App's id or client id, to act as in place of a token."),
        Flag("--app-key-file", "FILE", "That app's private key.", Path),
        *FLAGS,
        Flag(
            "--write-pause",
            "DURATION",
            "The time between writes; 1s if absent.",
            timedelta,
            timedelta(seconds=1),
        ),
    ],
    needs_executor=False,
)
