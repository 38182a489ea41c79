"""Tasks and accounts in words."""

from taskyard.enums import word
from taskyard.times import seconds
from taskyard.v1.fleet_service_pb2 import Account
from taskyard.v1.task_pb2 import STAGE_DELIVER, TASK_STATUS_COMPLETED, Failure, Progress, Result, Task
from taskyard_cli.display import amount, count, short, span, when
from taskyard_cli.output import one_line


def failure(cause: Failure) -> str:
    return f"{one_line(cause.message)} ({word(cause, 'code')})".strip() if cause.code else ""


def progress(report: Progress) -> str:
    return f"{report.step} {report.percent}%".strip() if report.HasField("percent") else report.step


def change(result: Result) -> str:
    if not result.files_changed:
        return "no files changed" if result.commit_sha else ""
    lines = f" (+{result.insertions} -{result.deletions})" if result.insertions or result.deletions else ""
    return f"{count(len(result.files_changed), 'file')} changed{lines}"


def took(task: Task) -> str:
    known = task.HasField("started_at") and task.HasField("finished_at")
    return span(round(seconds(task.finished_at) - seconds(task.started_at), 2)) if known else ""


def outcome(task: Task) -> list[str]:
    """A headline for a finished task, then what to do next."""
    name, result = short(task.id), task.result
    if task.status != TASK_STATUS_COMPLETED:
        return [f"Task {name} {word(task, 'status')}: {failure(task.failure)}"]
    checks = f"{count(len(result.receipt.checks), 'check')} passed" if result.receipt.checks else ""
    changed = "" if task.spec.step.stage == STAGE_DELIVER else change(result)
    facts = [f"Task {name} completed in {took(task)}", changed, checks, amount(task.usage)]
    # An outside agent names files, but sends no patch.
    has_patch = result.files_changed and result.patch_artifact_id
    steps = [f"Next: taskyard diff {name}, or taskyard fetch {name}"] if has_patch else []
    return [", ".join(filter(None, facts)) + ".", *steps]


def account_state(account: Account) -> str:
    if account.HasField("parked_until"):
        return f"parked until {when(account.parked_until)}"
    return "probing" if account.probing else "active"


def account_load(account: Account) -> str:
    return f"{account.running}/{account.max_running}" if account.max_running else str(account.running)
