"""`taskyard bridge github`."""

from datetime import timedelta
from pathlib import Path

from taskyard_integrations.bridge.http import Secret
from taskyard_integrations.contract import BridgeContext, Flag, TrackerPlugin
from taskyard_integrations.github.tracker import GitHub, Settings


def _create(
    context: BridgeContext,
    repository: str,
    url: str,
    token_file: Path | None,
    issue_label: str,
    pipeline_label: str | None,
    push_url: str,
    allow_workflows: bool,
    write_pause: timedelta,
) -> GitHub:
    settings = Settings(
        url=url,
        repository=repository,
        token=Secret("GITHUB_TOKEN", "--token-file", token_file),
        label=issue_label,
        pipeline_label=pipeline_label or f"{issue_label}:pipeline",
        push_url=push_url,
        allow_workflows=allow_workflows,
        poll=context.poll_seconds,
        timeout=context.request_timeout_seconds,
        write_pause=write_pause.total_seconds(),
    )
    return GitHub(context.client, settings, context.template)


PLUGIN = TrackerPlugin(
    "Turn labelled GitHub issues into pull requests.",
    _create,
    [
        Flag("repository", "OWNER/NAME", "The repository on GitHub."),
        Flag("--url", "URL", "A GitHub Enterprise Server.", default="https://github.com"),
        Flag("--token-file", "FILE", "The token; $GITHUB_TOKEN if absent.", Path),
        Flag(
            "--issue-label", "NAME", "The label that asks for a task; taskyard if absent.", default="taskyard"
        ),
        Flag(
            "--pipeline-label", "NAME", "The label that asks for a pipeline; ISSUE_LABEL:pipeline if absent."
        ),
        Flag("--push-url", "URL", "Where to push, if not the repository's HTTPS URL.", default=""),
        Flag("--allow-workflows", "", "Also push commits that change .github/workflows.", bool),
        Flag(
            "--write-pause",
            "DURATION",
            "The time between writes; 1s if absent.",
            timedelta,
            timedelta(seconds=1),
        ),
    ],
)
