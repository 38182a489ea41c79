"""Tasks as the tools show them, cut to fit a model's context."""

from typing import Any

from google.protobuf.message import Message

from taskyard._support.protojson import to_dict
from taskyard.v1.task_pb2 import PullRequest, Task, TaskSpec
from taskyard_common.verdicts import verdict_of

Answer = dict[str, Any]

# About 5,000 tokens: an answer must leave room in the caller's context.
PAGE_CHARACTERS = 20_000
MOST_LISTED = 100


def candidate(task: Task) -> Answer:
    for field in ("spec", "created_at", "created_by", "project", "version"):
        task.ClearField(field)
    task.result.ClearField("line")
    task.result.output = task.result.output[:1000]
    return plain(task) | _verdict(task)


def plain(message: Message) -> Answer:
    return to_dict(message, zeros=False)


def _verdict(task: Task) -> Answer:
    return {"verdict": verdict} if (verdict := verdict_of(task)) else {}


def row(task: Task) -> Answer:
    state = plain(Task(id=task.id, status=task.status, phase=task.phase))
    if task.HasField("pull_request"):
        state["pull_request"] = plain(PullRequest(state=task.pull_request.state, url=task.pull_request.url))
    state |= {"question": task.question.text[:200]} if task.HasField("question") else {}
    return state | {"executor": task.spec.executor, "prompt": task.spec.prompt} | _verdict(task)


def shown(task: Task, offset: int = 0, skipped: int = 0) -> Answer:
    """Without what the caller wrote itself, and with one page of an output that may lack its start."""
    end, whole = offset + PAGE_CHARACTERS, skipped + len(task.result.output)
    verdict = _verdict(task)
    task.spec.CopyFrom(
        TaskSpec(prompt=task.spec.prompt[:200], executor=task.spec.executor, repo=task.spec.repo)
    )
    task.ClearField("checkpoint")
    task.ClearField("amendments")
    task.ClearField("answered")
    if task.HasField("result"):
        task.result.output = task.result.output[offset - skipped : end - skipped]
        result = task.result
        for paths in (result.files_changed, result.line.files_changed, result.receipt.changed_check_files):
            if len(paths) > MOST_LISTED:
                del paths[MOST_LISTED:]
    return plain(task) | verdict | ({"next_offset": end} if whole > end else {})
