"""What an agent and its user are told about checks."""

from collections.abc import Sequence

from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_VERIFY_FAILED, CheckRun
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.commands import for_people
from taskyard_node.task_io.prompts import describe_check, joined

_TAIL_IN_FAILURE = 1000
_MOST_PATHS = 40


def failure(failed: Sequence[CheckRun], context: str) -> AttemptFailed:
    """`context` is for the agent alone."""
    first, were_red = failed[0], [ran for ran in failed if ran.fails_at_start]
    message = f"The check {for_people(first, _TAIL_IN_FAILURE)}"
    if first.fails_at_start:
        message += "\nIt also fails on the commit that the task started from."
    repair = joined(
        "These checks failed on your work. Fix the cause, and do not weaken the checks.",
        *map(describe_check, failed),
        *(f"`{ran.command[:500]}` also fails on the commit that you started from." for ran in were_red),
        context,
    )
    error = AttemptFailed(FAILURE_CODE_VERIFY_FAILED, message, repair=repair)
    error.failure.final = len(were_red) == len(failed)
    return error


def clean_checkout(lacking: Sequence[str], converted: Sequence[str]) -> str:
    lines = [
        "The checks ran on a clean checkout of your commit, with dependencies installed from its own "
        "manifests and lock files, a new HOME and fresh services. Nothing else that you left is there."
    ]
    if lacking:
        lines.append("The commit lacks these, which you wrote or changed (ignored files and empty folders):")
        lines += _bullets(lacking)
    if converted:
        lines.append("Git converts the line endings of these, so a checkout has other bytes than you wrote:")
        lines += _bullets(converted)
    return "\n".join(lines)


def setup_failed(ran: CheckRun) -> str:
    return f"## The environment\nTools or dependencies may be missing, because {describe_check(ran)}"


def going_on(setup: CheckRun) -> str:
    return f"Tools or dependencies may be missing, because {for_people(setup, 700)}"


def protected(paths: Sequence[str], start: str) -> str:
    request = (
        f"No task may change these paths. Put them back as they are in {start[:12]}, and work around them:"
    )
    return "\n".join([request, *_bullets(paths)])


def listed(paths: Sequence[str]) -> str:
    return ", ".join(map(quoted, paths[:5])) + (f" and {len(paths) - 5:,} more" if len(paths) > 5 else "")


def _bullets(paths: Sequence[str]) -> list[str]:
    more = [f"- and {len(paths) - _MOST_PATHS:,} more"] if len(paths) > _MOST_PATHS else []
    return [*(f"- {quoted(path, 300)}" for path in paths[:_MOST_PATHS]), *more]
