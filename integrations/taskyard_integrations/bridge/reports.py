"""What a write-back says, and how others' text stays text in it."""

import re

from taskyard._git.command import is_sha
from taskyard.redaction import guesser
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Task
from taskyard_common import verdicts

# The gaps in @name, #12, GH-12 and .../issues/12, which notify people or, after "Fixes", close issues.
_REFERENCE = re.compile(r"(@(?=\w)|(?:#|GH-|/(?:issues|pull)/)(?=\d))", re.IGNORECASE)
_MOST_FAILURES = 3
_WORD_JOINER = "\u2060"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def is_held(task: Task) -> bool:
    """A pipeline whose step is held is still running, and only its blocker tells."""
    return (
        task.phase == tasks.TASK_PHASE_AWAITING_APPROVAL or task.blocker.kind == tasks.BLOCKER_KIND_APPROVAL
    )


def status_line(task: Task) -> str:
    """One line on an unfinished task. It quotes nobody and names no node, so it is safe to publish."""
    if is_held(task):
        return f"Held for approval: read it with `taskyard get {task.id[:8]}`, then approve or reject it."
    if task.phase == tasks.TASK_PHASE_NEEDS_INPUT:
        return f"Waiting for the answer to a question, which `taskyard get {task.id[:8]}` shows."
    if task.phase == tasks.TASK_PHASE_AWAITING_PICK:
        return f"Waiting for someone to pick a candidate: see `taskyard compare {task.id[:8]}`."
    if task.phase == tasks.TASK_PHASE_RUNNING:
        return f"Running attempt {task.attempts}." if task.attempts > 1 else "Running."
    return "Waiting to try again." if task.attempts else "Queued."


def hold_reason(task: Task) -> str:
    return task.blocker.message if is_held(task) else ""


def completed(task: Task) -> bool:
    return task.status == tasks.TASK_STATUS_COMPLETED


def verdict(task: Task) -> str:
    """One line of Markdown that quotes nobody, or nothing."""
    word = verdicts.verdict_of(task)
    return word and f"**Verdict: `{word}`.** {verdicts.meaning(task.result.receipt)}"


def evidence(task: Task) -> list[str]:
    """Paragraphs of Markdown on what a completed task's checks prove."""
    receipt = task.result.receipt
    parts = [verdict(task)]
    if receipt.checks:
        runs = (f"{each.command} (flaky)" if each.flaky else each.command for each in receipt.checks)
        place = f" on `{receipt.commit_sha}`" if is_sha(receipt.commit_sha) else ""
        parts += [f"These checks passed{place}:", fenced("\n".join(runs))]
    if receipt.changed_check_files:
        parts += [
            "The work changed these files of the checks:",
            fenced("\n".join(receipt.changed_check_files)),
        ]
    for failed in [each for each in receipt.original_checks if each.exit_code][:_MOST_FAILURES]:
        told = f"{failed.command}: {verdicts.standing(failed)}\n{guesser.text(failed.output_tail)[-2000:]}"
        parts += ["With those files as they were:", fenced(told)]
    return list(filter(None, parts))


def cause(task: Task) -> str:
    """Why a finished task did not complete."""
    return task.failure.message or "It was cancelled"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def has_reference(text: str) -> bool:
    return _REFERENCE.search(text) is not None


def neutralised(text: str) -> str:
    """The same to the eye, but it mentions nobody and closes nothing, even if copied to a commit message."""
    return _REFERENCE.sub(rf"\1{_WORD_JOINER}", _CONTROL.sub("", text))


def fenced(text: str, most: int = 8000) -> str:
    """A Markdown code block that the text cannot leave, without what looks like a secret."""
    return code_block(clipped(neutralised(guesser.text(text)).strip(), most))


def code_block(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"
