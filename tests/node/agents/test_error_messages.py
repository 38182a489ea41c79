"""The failure and the time to wait, read from the words of a model's error."""

import time
from datetime import datetime, timedelta

import pytest

from taskyard_node.agents.failures import model_failure
from taskyard_node.executors.codex.events import until_reset
from tests.node.agents.attempt import code_of


@pytest.mark.parametrize(
    ("message", "code", "wait"),
    [
        ("Rate limit reached. Please try again in 1m30.5s.", "QUOTA_EXCEEDED", 90),
        ("Usage limit reached. It will reset in 2 hours 5 minutes.", "QUOTA_EXCEEDED", 7500),
        ("Your credit balance is too low", "QUOTA_EXCEEDED", 0),
        ("invalid x-api-key", "CREDENTIAL_REJECTED", 0),
        ("unexpected status 503, url: http://127.0.0.1:401/v1", "TRANSIENT", 0),
        ("The prompt is too long by 429 tokens", "EXECUTOR_FAILED", 0),
    ],
)
def test_errors_without_a_status(message, code, wait):
    error = model_failure(message)
    assert (code_of(error), error.failure.retry_after.seconds) == (code, wait)


def test_codex_reset_time_in_prose():
    later = datetime.now() + timedelta(days=3)
    wait = until_reset(
        f"You have hit your limit; try again at {later:%b} {later.day}th, {later:%Y %I:%M %p}."
    )
    assert wait == pytest.approx(later.timestamp() - time.time(), abs=61)
