"""Tasks and accounts in words."""

from taskyard._support.enums import UNFINISHED, word
from taskyard._support.times import seconds
from taskyard.v1.fleet_service_pb2 import Account
from taskyard.v1.git_pb2 import LineOfWork
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_pb2 import (
    BLOCKER_KIND_CANDIDATES,
    BLOCKER_KIND_PIPELINE,
    BLOCKER_KIND_UNSPECIFIED,
    CHECK_VERDICT_CHECKS_CHANGED,
    STAGE_DELIVER,
    TASK_PHASE_QUEUED,
    TASK_PHASE_RUNNING,
    TASK_STATUS_COMPLETED,
    Failure,
    Progress,
    Result,
    Task,
)
from taskyard.v1.task_service_pb2 import ExplainTaskResponse
from taskyard_cli.output.formatting import amount, count, short, span, when
from taskyard_cli.output.printing import one_line
from taskyard_common import pull_requests
from taskyard_common.landing import file_count, gains
from taskyard_common.models import choice_for
from taskyard_common.verdicts import meaning, verdict_of


def phase(task: Task) -> str:
    """With the verdict of finished work, or the kind of blocker where the phase does not imply it."""
    is_waiting = task.phase in (TASK_PHASE_QUEUED, TASK_PHASE_RUNNING) and is_blocked(task)
    detail = word(task.blocker, "kind") if is_waiting else verdict_of(task)
    if task.pull_request.number and task.status not in UNFINISHED:
        detail = ", ".join(filter(None, [detail, f"PR {pull_requests.state_name(task.pull_request)}"]))
    # A scheduler that has yet to be upgraded gives no phase.
    return word(task, "phase" if task.phase else "status") + (detail and f" ({detail})")


def pull_request(task: Task) -> str:
    if not (pull := task.pull_request).state:
        return ""
    rounds = f", after {count(pull.rounds, 'follow-up')}" * bool(pull.rounds)
    latest = f"Its newest task is {short(pull.latest_task_id)}" * (pull.latest_task_id not in ("", task.id))
    return "\n".join(filter(None, [pull.url, pull_requests.standing(pull) + rounds, latest, pull.problem]))


def is_blocked(task: Task) -> bool:
    """A pipeline that only waits for its own steps is not."""
    return task.blocker.kind not in (BLOCKER_KIND_UNSPECIFIED, BLOCKER_KIND_PIPELINE, BLOCKER_KIND_CANDIDATES)


def state_rows(task: Task | ExplainTaskResponse) -> list[tuple[str, str]]:
    """A finished task's phase is its status, and is not repeated."""
    return [("Status", word(task, "status")), ("Phase", word(task, "phase") * (task.status in UNFINISHED))]


def has_numbers(asked: Question) -> bool:
    """Whether a number stands for a choice, which it cannot where a choice is itself a number."""
    return bool(asked.choices) and not any(choice.isdecimal() for choice in asked.choices)


def question(asked: Question) -> str:
    numbered = enumerate(asked.choices, 1)
    choices = (f"{f'{number}.' if has_numbers(asked) else '-'} {each}" for number, each in numbered)
    return "\n".join([asked.text, *choices])


def failure(cause: Failure) -> str:
    return f"{one_line(cause.message)} ({word(cause, 'code')})".strip() if cause.code else ""


def failure_lines(cause: Failure) -> list[str]:
    """What a check or a program printed keeps its lines, under the cause."""
    first, *output = cause.message.splitlines() or [""]
    headline = failure(Failure(code=cause.code, message=first.removesuffix(":") if output else first))
    return [headline, *(f"  {line.rstrip()}" for line in output if line.strip())]


def progress(report: Progress) -> str:
    return f"{report.step} {report.percent}%".strip() if report.HasField("percent") else report.step


def change(result: Result) -> str:
    if not result.files_changed:
        return "no files changed" if result.commit_sha else ""
    lines = f" (+{result.insertions} -{result.deletions})" if result.insertions or result.deletions else ""
    return f"{count(file_count(result), 'file')} changed{lines}"


def extent(line: LineOfWork) -> str:
    return f"{count(line.commit_count, 'commit')} and {count(file_count(line), 'changed file')}"


def took(task: Task) -> str:
    known = task.HasField("started_at") and task.HasField("finished_at")
    return span(round(seconds(task.finished_at) - seconds(task.started_at), 2)) if known else ""


def model(task: Task) -> str:
    """What was asked of the executor that has it."""
    choice = choice_for(
        task.spec, task.executor if task.runs or task.result.ByteSize() else task.spec.executor
    )
    return ", ".join(filter(None, [choice.model, choice.effort and f"{choice.effort} effort"]))


def winner(task: Task) -> str:
    known = task.candidates
    how = f"was picked by {known.picked_by}" if known.picked_by else "won as the only one to pass"
    return known.winner_id and f"Candidate {short(known.winner_id)} {how}"


def outcome(task: Task) -> list[str]:
    """A headline for a finished task, then what to do next and the verdict."""
    name, result = short(task.id), task.result
    if task.status != TASK_STATUS_COMPLETED:
        cause, *output = failure_lines(task.failure)
        return [f"Task {name} {word(task, 'status')}: {cause}", *output]
    changed = change(result)
    if task.spec.step.stage == STAGE_DELIVER:
        verb = "would gain" if task.spec.step.preview else "gained"
        changed = f"{one_line(task.spec.step.into)} {verb} {gains(result)}" * result.HasField("line")
    facts = [f"Task {name} completed in {took(task)}", changed, checks(task), amount(task.usage)]
    facts.append(winner(task).replace("C", "c", 1))
    # An outside agent names files, but sends no patch.
    has_patch = result.files_changed and result.patch_artifact_id and task.spec.step.stage != STAGE_DELIVER
    steps = (
        [f"Next: taskyard diff {name}, then taskyard merge {name} or taskyard fetch {name}"]
        if has_patch and not task.pull_request.state
        else []
    )
    return [", ".join(filter(None, facts)) + ".", *steps, *verdict_lines(task)]


def checks(task: Task) -> str:
    """For a completed task: how many passed, and the verdict."""
    runs = task.result.receipt.checks
    flaky = sum(check.flaky for check in runs)
    passed = f"{count(len(runs), 'check')} passed" + f" ({flaky} flaky)" * bool(flaky) if runs else ""
    verdict = verdict_of(task) if runs or task.result.receipt.verdict else ""
    return ", ".join(filter(None, [passed, verdict]))


def verdict_lines(task: Task) -> list[str]:
    """The last word on a completed task's commit or checks."""
    receipt, verdict = task.result.receipt, verdict_of(task)
    if not verdict or not (receipt.checks or task.result.patch_artifact_id):
        return []
    line = f"Verdict: {verdict}. {meaning(receipt)}"
    if receipt.verdict == CHECK_VERDICT_CHECKS_CHANGED:
        files = receipt.changed_check_files
        named = one_line(", ".join(files[:3])) + f" and {len(files) - 3:,} more" * (len(files) > 3)
        line += f" It changed {named}: see `taskyard get {short(task.id)}`."
    return [line]


def colour(task: Task) -> str:
    if task.status != TASK_STATUS_COMPLETED:
        return "red"
    return "yellow" if task.result.receipt.verdict == CHECK_VERDICT_CHECKS_CHANGED else "green"


def account_state(account: Account) -> str:
    if account.HasField("parked_until"):
        return f"parked until {when(account.parked_until)}"
    return "probing" if account.probing else "active"


def account_load(account: Account) -> str:
    return f"{account.running}/{account.max_running}" if account.max_running else str(account.running)
