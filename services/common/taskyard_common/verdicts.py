"""What a result's checks prove, in words."""

from taskyard._support.enums import word
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import CheckRun, Receipt, Task

NO_VERDICT = "no_verdict"

_MEANINGS = {
    tasks.CHECK_VERDICT_VERIFIED: (
        "The checks passed on a fresh checkout, and do not depend on any change to their own files."
    ),
    tasks.CHECK_VERDICT_CHECKS_CHANGED: (
        "The work changed the checks' own files, and the checks fail with those files as they were."
    ),
    tasks.CHECK_VERDICT_UNCHECKED: "There were no checks.",
}


def verdict_of(task: Task) -> str:
    """Such as "verified". Completed work with a commit or checks and no verdict has NO_VERDICT, and any
    other task has nothing."""
    result = task.result
    if task.status != tasks.TASK_STATUS_COMPLETED:
        return ""
    if result.receipt.verdict:
        return word(result.receipt, "verdict")
    return NO_VERDICT if result.commit_sha or result.HasField("receipt") or task.spec.verify else ""


def meaning(receipt: Receipt) -> str:
    return _MEANINGS.get(receipt.verdict, "Its node did not test whether the work weakened the checks.")


def standing(check: CheckRun) -> str:
    if not check.exit_code:
        return "passed, but is flaky: it first failed on the same commit" if check.flaky else "passed"
    return f"failed with {check.exit_code}" + ", and also fails on the starting commit" * check.fails_at_start
