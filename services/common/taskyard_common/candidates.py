"""What the scheduler and clients agree on about a task with best_of."""

from taskyard.v1.task_pb2 import CHECK_VERDICT_CHECKS_CHANGED, TASK_STATUS_COMPLETED, Task

# On each candidate. The value is the id of its task.
BEST_OF_LABEL = "taskyard/best-of"
# No node offers these. The task has the first while its candidates work, and the second until one is picked.
BEST_OF_EXECUTOR = "taskyard/best-of"
PICK_EXECUTOR = "taskyard/pick"


def has_passed(candidate: Task) -> bool:
    """Work that passes only the checks as it changed them can be picked, but wins nothing by itself."""
    verdict = candidate.result.receipt.verdict
    return candidate.status == TASK_STATUS_COMPLETED and verdict != CHECK_VERDICT_CHECKS_CHANGED
