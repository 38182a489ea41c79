"""What the scheduler, nodes and clients agree on about a delivery."""

import hashlib
import re
from collections.abc import Sequence

from taskyard.errors import quoted
from taskyard.v1.git_pb2 import LineOfWork
from taskyard.v1.task_pb2 import CHECK_VERDICT_CHECKS_CHANGED, Checkpoint, Receipt, Result, TaskSpec

# Works out what a branch would gain, on any node that may read the repository.
PREVIEW_EXECUTOR = "taskyard/preview"
# On a preview or a rebase that serves a delivery. The value is the delivery's id.
DELIVERY_LABEL = "taskyard/delivery"

_MOST_NAMED = 10
_TAIL = 600


def is_rebase(spec: TaskSpec) -> bool:
    """An amendment's follow-up copies the spec, and follows the rebase itself."""
    return spec.HasField("rebase") and spec.follows in ("", spec.rebase.task_id)


def default_onto(spec: TaskSpec, saved: Checkpoint) -> str:
    """What a task's work is rebased onto, or "" if it started from a commit of no known branch."""
    named = spec.git.branch or spec.rebase.onto or saved.branch or spec.ref or "HEAD"
    return "" if re.fullmatch(r"[0-9a-f]{40}", named) else named


def default_branch(spec: TaskSpec, saved: Checkpoint) -> str:
    """Where a task's work lands, or "" if that is not known."""
    named = default_onto(spec, saved).removeprefix("refs/heads/")
    return named if re.fullmatch(r"(?!HEAD$|refs/)\w[^~^:@\s]*", named) else ""


def changed_check_files(receipt: Receipt) -> list[str]:
    """What an approval must name before this work lands, in the form of Landing.check_files."""
    if receipt.verdict != CHECK_VERDICT_CHECKS_CHANGED:
        return []
    return [hashlib.sha256(path.encode()).hexdigest()[:16] for path in receipt.changed_check_files or [""]]


def changed_checks_reason(receipt: Receipt) -> str:
    if receipt.verdict != CHECK_VERDICT_CHECKS_CHANGED:
        return ""
    files = listed(receipt.changed_check_files)
    reason = f"The verdict is checks_changed: the checks pass only as the work changed them, in {files}"
    if failed := next((ran for ran in receipt.original_checks if ran.exit_code), None):
        reason += f". With those as they were, {quoted(failed.command, 200)} exits with {failed.exit_code}"
        if tail := failed.output_tail[-_TAIL:].strip():
            reason += f":\n{tail}"
    return reason


def file_count(change: Result | LineOfWork) -> int:
    return change.file_count or len(change.files_changed)


def gains(result: Result) -> str:
    """As in "2 commits and 1 file"."""
    commits, files = result.line.commit_count, file_count(result)
    return f"{commits:,} commit{'s' * (commits != 1)} and {files:,} file{'s' * (files != 1)}"


def gains_in_full(result: Result) -> list[str]:
    line = result.line
    commits = [f"{each.sha[:12]} {each.subject} ({each.author})" for each in line.commits]
    if line.commit_count > len(commits):
        commits.append(f"and {line.commit_count - len(commits):,} more commits")
    return [*commits, *result.files_changed]


def listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(quoted(path) for path in paths[:_MOST_NAMED]) + more
