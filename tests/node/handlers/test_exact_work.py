"""Redaction must not corrupt what a program or an agent will consume."""

import json

import pytest

from taskyard import TaskSpec
from taskyard._support.protojson import to_dict
from tests.node.helpers import completed, failed, log_text, running_node, script, shell_config
from tests.support.programs import need

URL = "postgres://test:testpass@localhost/app_test"
ANSWER = {"key": "PROJ-123", "s3_key": "reports/a.csv", "token": 7, "password": "abc", "url": URL}
OWN_SECRET = "own-secret-0123456789-abcdefghijklmnop"
EXECUTORS = f"""
env = {{ DEPLOY_TOKEN = "{OWN_SECRET}" }}
[executors.echo]
kind = "echo"
[executors.database]
kind = "cmd"
argv = ["sh"]
env = {{ POSTGRES_PASSWORD = "postgres" }}
"""


@pytest.fixture(scope="module")
async def client(shared_yard, tmp_path_factory):
    need("bwrap")
    config = shell_config(tmp_path_factory.mktemp("shared"), extra=EXECUTORS)
    async with running_node(shared_yard, config) as (_, client):
        yield client


async def test_an_answer_is_stored_and_handed_on_exactly(client):
    first = script(f"echo '{json.dumps(ANSWER)}'", output_schema="{}", name="first")
    second = script(f'grep -o "{URL}" "$TASKYARD_DEPENDENCIES" | wc -l', after=["first"])
    first, second = [await completed(client, task) for task in await client.submit_many([first, second])]
    assert to_dict(first.result.data) == ANSWER
    assert int(second.result.output) >= 1
    assert "testpass" not in first.result.summary + await log_text(client, first)


async def test_output_is_exact_and_its_summary_is_not(client):
    result = (await completed(client, TaskSpec(executor="echo", prompt=URL))).result
    assert (result.output, result.summary) == (URL, URL.replace("testpass", "[REDACTED]"))


@pytest.mark.parametrize("number", ["9007199254740993", "-9007199254740993.0", "1e999"])
async def test_a_number_that_would_be_rounded_fails_the_task(client, number):
    task = await failed(
        client, script(f"""echo '{{"id": {number}}}'""", output_schema="{}"), "INVALID_OUTPUT"
    )
    assert "answer.id" in task.failure.message and "put it in quotes" in task.failure.message


async def test_an_answer_that_holds_a_known_secret_fails_the_task(client):
    spec = script("""printf '{"a": "%s"}' "$DEPLOY_TOKEN" """, output_schema="{}")
    task = await failed(client, spec, "INVALID_OUTPUT")
    assert "secrets" in task.failure.message and OWN_SECRET not in str(task)
    assert not task.result.HasField("data")


async def test_another_executors_secret_is_ordinary_text(client):
    task = await completed(client, script("echo /usr/lib/postgresql $DEPLOY_TOKEN >&2"))
    assert await log_text(client, task) == "/usr/lib/postgresql [REDACTED]\n"
    own = await completed(client, TaskSpec(executor="database", prompt="echo $POSTGRES_PASSWORD >&2"))
    assert await log_text(client, own) == "[REDACTED]\n"


async def test_a_note_keeps_no_part_of_a_secret_in_a_long_name(client):
    task = await completed(client, script(f'touch "$TASKYARD_ARTIFACTS/{"x" * 50}$DEPLOY_TOKEN"'))
    (note,) = [each for each in task.result.evidence.notes if "left out" in each]
    assert "[REDACTED]" in note and OWN_SECRET[:6] not in note + await log_text(client, task)


async def test_a_commands_output_and_handoff_note_are_exact_and_its_log_is_not(client):
    task = await failed(
        client, script(f"echo {URL} $DEPLOY_TOKEN /usr/lib/postgresql; touch a; exit 1"), "EXECUTOR_FAILED"
    )
    assert task.result.output == f"{URL} [REDACTED] /usr/lib/postgresql\n"
    assert URL in task.checkpoint.note and "testpass" not in await log_text(client, task)
