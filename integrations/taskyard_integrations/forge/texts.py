"""Comments and the pull request's text. Whatever an agent, a job or an issue said stands in a code block."""

import re
from collections.abc import Sequence

from taskyard.redaction import guesser
from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED, PullRequest, Task
from taskyard_integrations.bridge.reports import (
    cause,
    clipped,
    completed,
    evidence,
    fenced,
    hold_reason,
    neutralised,
    status_line,
    verdict,
)
from taskyard_integrations.forge.notes import Kind

_AGAIN = "Add the label again to start over."
_BEGIN, _END = "<!-- taskyard:task {} -->", "<!-- taskyard:end -->"
_SECTION = re.compile(_BEGIN.format("([0-9a-f-]{36})") + f".*{_END}", re.DOTALL)
_ABOUT: dict[Kind | None, str] = {
    "ci": "for the failed CI",
    "review": "for the review",
    "mention": "for the comment",
    "conflict": "for the conflict with the base",
    None: "that was started in Taskyard",
}


def status(task: Task) -> str:
    reason = hold_reason(task)
    return _comment(task, status_line(task), reason and fenced(reason))


def outcome(task: Task) -> str:
    """For a task that has no commit to offer."""
    if completed(task):
        return _comment(task, "Completed, with no change to the repository.", verdict(task), _said(task))
    if not task.id:
        return _comment(task, "Not started.", fenced(cause(task)))
    ending = "Cancelled." if task.status == TASK_STATUS_CANCELLED else "Failed."
    return _comment(task, f"{ending} {_AGAIN}", fenced(cause(task), 2000))


def opened(task: Task, pull: int) -> str:
    return _comment(task, f"Completed: the change is in #{pull}.", verdict(task))


def undelivered(task: Task, reason: str) -> str:
    ending = f"Completed, but no pull request was opened. `taskyard fetch {task.id[:8]}` gets the commit."
    return _comment(task, ending, verdict(task), fenced(reason))


def question(task: Task) -> str:
    asked = task.question
    choices = (f"{number}. {each}" for number, each in enumerate(asked.choices, 1))
    how = (
        "The next comment here by someone with write access answers it"
        + "; a number picks a choice" * bool(asked.choices)
    )
    if asked.needs_approver:
        how = f"Someone who may approve in Taskyard has to answer it, with `taskyard answer {task.id[:8]}`"
    return _comment(
        task, "The agent has a question.", fenced("\n".join([asked.text, *choices]), 12_000), f"{how}."
    )


def not_an_answer(task: Task, reason: str) -> str:
    remedy = f"Reply again, or use `taskyard answer {task.id[:8]}`."
    return _comment(task, f"That reply was not passed on. {remedy}", fenced(reason))


def title(text: str) -> str:
    line = guesser.text(text.strip().partition("\n")[0])
    return clipped(neutralised(" ".join(line.lstrip("# ").split())), 200)


def description(pull: PullRequest, first: Task, proofs: Sequence[Task], pushed: str, console_url: str) -> str:
    """The part of a pull request's text that the bridge owns. `proofs` end with the task that was pushed."""
    latest, usage = proofs[-1], pull.usage
    reworded = f"`{pushed}` has the same files as the task's commit, with its references neutralised."
    page = f"{console_url.removesuffix('/panel')}/panel/{first.project}/tasks?task={pull.task_id}"
    tokens = usage.input_tokens + usage.output_tokens
    price = f"${usage.cost_usd:.{2 if usage.cost_usd >= 0.1 else 4}f}, " if usage.cost_usd else ""
    cost = f"{price}{tokens:,} tokens" if tokens or price else "none reported"
    parts = [
        _BEGIN.format(pull.task_id),
        _said(first),
        *(part for each in proofs[:-1] for part in (*evidence(each), "Then, rebased onto others' commits:")),
        *evidence(latest),
        reworded * (pushed != latest.result.commit_sha),
        f"**Cost:** {cost}. Taskyard task [`{pull.task_id}`]({page})",
        "With write access, review this, or mention its author in a comment, and the agent follows up.",
        _END,
    ]
    return "\n\n".join(filter(None, parts))


def with_description(body: str, description: str) -> str:
    """What people have written around it stays."""
    changed, count = _SECTION.subn(lambda _: description, body, 1)
    return changed if count else f"{body}\n\n{description}".lstrip()


def task_named_in(body: str) -> str:
    return found[1] if (found := _SECTION.search(body)) else ""


def followed_up(task: Task, kind: Kind | None, pushed: str, said: str) -> str:
    done = f"Pushed {pushed}, from the follow-up" if pushed else "Nothing changed in the follow-up"
    return _comment(task, f"{done} {_ABOUT[kind]}.", pushed and verdict(task), said and fenced(said))


def reply(said: str, pushed: str) -> str:
    done = f"Pushed {pushed}." if pushed else "Nothing changed."
    return "\n\n".join(filter(None, [f"**Taskyard:** {done}", said and fenced(said)]))


def not_pushed(task: Task, kind: Kind | None, reason: str) -> str:
    return _comment(task, f"Nothing was pushed from the follow-up {_ABOUT[kind]}.", fenced(reason, 2000))


def fails_on_base(names: Sequence[str]) -> str:
    jobs = fenced("\n".join(names))
    return f"**Taskyard:** These jobs fail on the base branch too, so they are left alone.\n\n{jobs}"


def stopped(problem: str) -> str:
    """`problem` is the bridge's own sentence."""
    return f"**Taskyard:** {problem}."


def said_by(task: Task) -> str:
    return task.result.output.strip() or task.result.summary


def _said(task: Task) -> str:
    return said_by(task) and fenced(said_by(task))


def _comment(task: Task, headline: str, *details: str) -> str:
    return "\n\n".join(filter(None, [f"**Taskyard:** {headline}", *details, task.id and f"Task `{task.id}`"]))
