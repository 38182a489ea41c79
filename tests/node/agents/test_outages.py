"""Outages and oversized requests, from the real CLIs to the scheduler."""

import pytest

from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, TaskSpec
from taskyard_node.agents.failures import is_too_large
from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, code_of, create
from tests.support.agents import CLIS, executor_config, executor_settings
from tests.support.model_server import fail, say

TOO_LARGE = (
    "Request too large for m in organization o on tokens per min (TPM): Limit 30000, Requested 45123. "
    "The input or output tokens must be reduced in order to run successfully."
)


async def test_an_outage_costs_no_attempt(tenant, client, model):
    kinds = (*CLIS, "openai")
    tenant.start_node(
        "slots = 4\n"
        + "".join(executor_config(kind, model, retries=0, resume=kind != "opencode") for kind in CLIS)
        + executor_config("openai", model)
    )
    ids = []
    for kind in kinds:
        model.on(f"case-{kind}", fail(529, message="Overloaded"), say("Back."))
        ids.append((await client.submit(TaskSpec(executor=kind, prompt=f"case-{kind}", max_attempts=1))).id)
    for id in ids:
        task = await client.wait(id)
        assert (task.status, task.attempts, task.runs) == (TASK_STATUS_COMPLETED, 1, 2), task


@pytest.mark.parametrize("kind", ["codex", "opencode", "openai"])
async def test_a_request_that_is_too_large_is_not_the_accounts_limit(kind, tmp_path, model):
    model.script(fail(429, type="tokens", code="rate_limit_exceeded", message=TOO_LARGE))
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match="Requested 45123") as caught:
            await create(executor_settings(kind, model)).turn(run, "Go")
    assert code_of(caught.value) == "EXECUTOR_FAILED" and len(model.requests) <= 3


def test_a_request_that_would_fit_later_is_not_too_large():
    assert not is_too_large("Rate limit reached on tokens per min: Limit 30000, Used 29000, Requested 4000.")
    assert is_too_large("Rate limit reached on tokens per min: Limit 30000, Used 0, Requested 40000.")
