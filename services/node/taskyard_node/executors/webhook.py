"""Posts a task to an outside agent, which calls back. The slot is free as soon as the agent accepts."""

import os
from pathlib import Path
from typing import Any

from taskyard._support.limits import DEFAULT_TIMEOUT_SECONDS
from taskyard._support.times import duration, seconds
from taskyard.errors import invalid
from taskyard.home import Home
from taskyard.v1.node_service_pb2 import Assignment, AttemptResult
from taskyard.v1.task_pb2 import FAILURE_CODE_EXECUTOR_FAILED, FAILURE_CODE_INVALID_TASK
from taskyard.v1.webhook_service_pb2 import WebhookTarget
from taskyard.webhooks import check_url
from taskyard_common.settings import load_settings
from taskyard_node.contract import (
    AttemptFailed,
    Call,
    ExecutorConfig,
    Traits,
)
from taskyard_node.task_io.inputs import to_plain
from taskyard_node.webhooks.client import PostingExecutor, WebhookClient

_ANSWER_SECONDS = 30


class Config(ExecutorConfig):
    """`url` and `secret_env` serve the tasks that have no participant with a webhook of its own."""

    allow_hosts: tuple[str, ...] = ()
    url: str = ""
    secret_env: str = ""


class Webhook(PostingExecutor):
    traits = Traits(starts_processes=False, resumes=False)

    def __init__(self, client: WebhookClient, own: WebhookTarget | None) -> None:
        self.client = client
        self._own = own

    def secrets(self) -> list[str]:
        return [self._own.url, self._own.secret] if self._own else []

    async def run(self, call: Call) -> AttemptResult:
        assignment, spec = call.assignment, call.assignment.spec
        target = assignment.webhook if assignment.HasField("webhook") else self._own
        if target is None:
            message = (
                "There is no URL to post to: assign the task to an active participant that has a webhook"
            )
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        if not target.url:
            message = "The scheduler lacks the key to the participant's URL: see `taskyard secret key`"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        # The scheduler checks a vote itself.
        if spec.output_schema and spec.task_type != "vote_requested":
            message = "An outside agent's answer is not checked against a schema: leave output_schema out"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        outcome = await self.client.post(target, _body(assignment), {}, _ANSWER_SECONDS)
        if outcome.error:
            raise AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, outcome.error)
        return AttemptResult(callback_lease=duration(seconds(spec.timeout) or DEFAULT_TIMEOUT_SECONDS))


def _body(assignment: Assignment) -> dict[str, Any]:
    spec = assignment.spec
    return {
        "task_id": assignment.task_id,
        "project_id": assignment.project,
        "ai_participant_id": spec.participant_id or None,
        "task_type": spec.task_type or None,
        "reference_type": spec.reference_type or None,
        "reference_id": spec.reference_id or None,
        "payload": to_plain(spec.payload),
        "attempts": assignment.attempts,
        "max_attempts": spec.max_attempts,
        "attempt_token": assignment.attempt_token,
        "prompt": "\n\n".join(filter(None, [spec.prompt, *assignment.amendments])),
        "repo": spec.repo or None,
        "ref": spec.ref or None,
    }


def create(name: str, config: Config, folder: Path) -> Webhook:
    own = None
    if config.url:
        if not (secret := os.environ.get(config.secret_env)):
            raise invalid(
                f"The executor {name} has a url but no secret to sign with: "
                "set secret_env to the name of a variable that holds one"
            )
        own = WebhookTarget(url=check_url(config.url), secret=secret)
    # A setting too, so that a node with no config file can be given entries.
    more = load_settings(Home(), "node").webhook_allow_hosts
    return Webhook(WebhookClient([*config.allow_hosts, *more]), own)
