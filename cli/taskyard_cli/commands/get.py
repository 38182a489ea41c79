"""Show one task.

Its state, request, result and verdict, and its version while it is held. Long texts are cut, except with
--json or in a task that awaits approval.
"""

from collections.abc import Iterator

import click

from taskyard import AsyncClient
from taskyard._support.enums import word
from taskyard._support.limits import DEFAULT_MAX_ATTEMPTS
from taskyard._support.protojson import to_json
from taskyard._support.times import seconds
from taskyard.redaction import guesser
from taskyard.v1.task_pb2 import (
    BLOCKER_KIND_APPROVAL,
    STAGE_DELIVER,
    TASK_PHASE_AWAITING_APPROVAL,
    TASK_PHASE_NEEDS_INPUT,
    CheckRun,
    Task,
)
from taskyard_cli.client.connection import with_client
from taskyard_cli.client.nodes import node_labels
from taskyard_cli.output import views
from taskyard_cli.output.formatting import amount, short, size, span, when
from taskyard_cli.output.printing import fields, in_project, show
from taskyard_cli.parsing.flags import task_id_argument
from taskyard_cli.shared_flags import shared
from taskyard_common.verdicts import meaning, standing, verdict_of

_MOST_LINES, _MOST_CHARACTERS = 30, 3000

Rows = Iterator[tuple[str, object]]


@click.command(help=__doc__)
@task_id_argument
@with_client
async def get(client: AsyncClient, task_id: str) -> None:
    task = await client.get(task_id)
    nodes = await node_labels(client) if (task.node_id or task.spec.node) and not shared.json else {}
    show(task, lambda: fields([*_state(task, nodes), *_request(task, nodes), *_result(task)]))


def _is_held(task: Task) -> bool:
    """A pipeline whose step is held is still running, and only its blocker tells."""
    return task.phase == TASK_PHASE_AWAITING_APPROVAL or task.blocker.kind == BLOCKER_KIND_APPROVAL


def _state(task: Task, nodes: dict[str, str]) -> Rows:
    yield "Task", task.id
    yield "Name", task.spec.name
    yield from views.state_rows(task)
    yield "Version", task.version if _is_held(task) else ""
    yield "Waiting", in_project("\n".join(filter(None, [task.blocker.message, task.blocker.remedy])))
    yield "Question", views.question(task.question)
    yield "Answer by", when(task.question.expires_at) * (task.phase == TASK_PHASE_NEEDS_INPUT)
    yield "Progress", views.progress(task.progress)
    is_reason_for_hold = _is_held(task) and task.failure.message in task.blocker.message
    yield "Failure", "" if is_reason_for_hold else "\n".join(views.failure_lines(task.failure))
    yield "Executor", task.executor or task.spec.executor
    yield "Model", views.model(task)
    yield (
        "Best of",
        " ".join(filter(None, [str(task.spec.best_of or ""), *map(short, task.candidates.task_ids)])),
    )
    yield "Winner", views.winner(task)
    yield "Node", nodes.get(task.node_id, task.node_id)
    if not task.spec.best_of:
        yield "Attempts", f"{task.attempts} of {task.spec.max_attempts or DEFAULT_MAX_ATTEMPTS}"
    yield "Submitted", " by ".join(filter(None, [when(task.created_at), task.created_by]))
    yield "Finished", ", after ".join(filter(None, [when(task.finished_at), views.took(task)]))
    yield "Next retry", when(task.next_retry_at)
    if task.HasField("decision"):
        decision = task.decision
        yield (
            "Approved" if decision.approved else "Rejected",
            f"by {decision.actor}: {decision.reason}".rstrip(": "),
        )
    yield "Used", amount(task.usage)
    yield "Pull request", views.pull_request(task)


def _request(task: Task, nodes: dict[str, str]) -> Rows:
    spec = task.spec
    yield "Budget", amount(spec.budget)
    began = task.result.line.start_sha or task.checkpoint.start_sha
    resolved = f" ({began[:12]})" if began and began != spec.ref else ""
    yield "Repository", " at ".join(filter(None, [spec.repo, spec.ref])) + resolved
    yield "Starts from", "uncommitted edits" * spec.uncommitted
    yield "Attached", "\n".join(each.name for each in spec.attachments)
    yield "Priority", spec.priority or ""
    yield "Not before", when(spec.start_at)
    yield "Needs", ", ".join(spec.needs)
    yield "Network", word(spec, "network") if spec.network else ""
    yield "Only on", nodes.get(spec.node, spec.node)
    yield "After", _abridged("\n".join(spec.after))
    yield "Follows", short(spec.follows)
    yield "Labels", ", ".join(f"{key}={value}" for key, value in sorted(spec.labels.items()))
    shown = str if _is_held(task) else _abridged  # Whoever approves a task must be able to read all of it.
    yield "Prompt", shown(spec.prompt)
    yield "Payload", shown(to_json(spec.payload)) if spec.HasField("payload") else ""
    for amendment in task.amendments:
        yield "Amended", f"by {amendment.actor}: {shown(amendment.text)}"
    for asked in task.answered:
        yield "Asked", _abridged(asked.text)
        yield "Answered", f"by {asked.answer.actor}: {shown(asked.answer.text)}"
    yield "Verify", "" if task.result.receipt.checks else "\n".join(spec.verify)


def _result(task: Task) -> Rows:
    result = task.result
    yield "Commit", result.commit_sha
    lands, line = task.spec.step.stage == STAGE_DELIVER, result.line
    if not lands:
        yield "Change", _abridged("\n".join([views.change(result), *result.files_changed]))
    if result.HasField("line") and (lands or line.start_sha != result.base_sha):
        commits = (f"{each.sha[:8]} {each.subject} ({each.author})" for each in line.commits)
        whole = "\n".join([views.extent(line), *commits, *line.files_changed])
        yield "Branch gains" if lands else "All the work", whole if _is_held(task) else _abridged(whole)
    yield from _receipt(task)
    yield "Isolation", result.evidence.isolation
    if result.evidence.peak_memory_bytes:
        yield "Peak memory", size(result.evidence.peak_memory_bytes)
        yield "CPU time", span(seconds(result.evidence.cpu_time))
    yield "Notes", "\n".join(result.evidence.notes)
    output = guesser.text(result.output)
    yield "Summary", "" if result.summary in output else result.summary
    yield "Output", _abridged(output)
    yield "Data", _abridged(guesser.text(to_json(result.data))) if result.HasField("data") else ""


def _receipt(task: Task) -> Rows:
    receipt = task.result.receipt
    # A held delivery has one too, and it is what the approver decides on.
    verdict = word(receipt, "verdict") if receipt.verdict and _is_held(task) else verdict_of(task)
    yield "Verdict", verdict and f"{verdict}. {meaning(receipt)}"
    yield from (("Check", _check(each)) for each in receipt.checks)
    changed = "\n".join(receipt.changed_check_files)
    yield "Check files", changed if _is_held(task) else _abridged(changed)
    yield from (("As they were", _check(each)) for each in receipt.original_checks)


def _check(check: CheckRun) -> str:
    return f"{check.command}: {standing(check)}" + f"\n{check.output_tail}" * bool(check.exit_code)


def _abridged(text: str) -> str:
    start = "\n".join(text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
    return text if start.rstrip() == text.rstrip() else f"{start}\n… (--json has the rest)"
