"""Holding an answer to the task's output_schema."""

from typing import Any

from taskyard._support.limits import MAX_RESULT_BYTES, MIB
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_OUTPUT, FAILURE_CODE_INVALID_TASK, Result
from taskyard_node.contract import AttemptFailed
from taskyard_node.task_io.inputs import to_json
from taskyard_node.task_io.results import over_limit, refuse_secret_data, set_data, storable
from taskyard_node.task_io.secrets import Secrets
from taskyard_node.verification.output_schema.pool import ValidatorPool

_validators = ValidatorPool()


async def check(schema: str) -> None:
    """Refuse a broken schema before an agent is paid to satisfy it."""
    await _ask({"schema": schema})


async def fill_data(schema: str, result: Result, secrets: Secrets | None = None) -> None:
    """Put the answer in result.data, or fail with what is wrong with it."""
    text = to_json(result.data) if result.HasField("data") else result.output
    if not result.HasField("data") and len(text) > MAX_RESULT_BYTES:
        # Any part of it could hold a draft, or a piece of the answer, that fits.
        raise over_limit(
            f"The output is larger than {MAX_RESULT_BYTES // MIB} MiB, too much to search for the answer: "
            "print less, or send the rest to standard error"
        )
    result.ClearField("data")
    verdict = await _ask({"schema": schema, "answer": text})
    if "errors" in verdict:
        message = "The answer does not satisfy output_schema: " + "; ".join(verdict["errors"])
        raise AttemptFailed(FAILURE_CODE_INVALID_OUTPUT, storable(message), result=result)
    set_data(result, verdict["value"])
    if secrets is not None:  # While an agent can still answer again.
        refuse_secret_data(result, secrets)


async def _ask(question: dict[str, str]) -> dict[str, Any]:
    verdict = await _validators.ask(question)
    if verdict is None:
        verdict = {"unusable": "it takes too long to check"}
    if "unusable" in verdict:
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK, f"Cannot use output_schema ({verdict['unusable']}): fix it"
        )
    return verdict
