"""How the commands on tasks treat a delivery."""

from taskyard.errors import TaskyardError, denied, failed_precondition, invalid
from taskyard.v1.access_service_pb2 import PRINCIPAL_KIND_BOT
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_MERGE_CONFLICT,
    FAILURE_CODE_VERIFY_FAILED,
    STAGE_DELIVER,
)
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access import principals
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State

# A delivery has no agent to repair these, and no spec to correct.
_UNLANDABLE = (FAILURE_CODE_INVALID_TASK, FAILURE_CODE_MERGE_CONFLICT)


def is_delivery(task: TaskRecord) -> bool:
    """A pipeline's parent task has the stage that the pipeline is in, so the stage alone does not tell."""
    return task.noted.step.stage == STAGE_DELIVER and not task.is_pipeline


def no_conversation(task: TaskRecord) -> TaskyardError:
    return invalid(
        f"Task {task.short_id} is a pipeline or a delivery, which has no conversation "
        "to follow: use --after for its outcome, or --ref for its branch"
    )


def check_follow(task: TaskRecord) -> None:
    if is_delivery(task):
        raise no_conversation(task)


def check_amend(state: State, task: TaskRecord) -> None:
    if is_delivery(task):
        raise failed_precondition(
            f"Task {task.short_id} lands one commit and takes no instructions: cancel it instead"
        )


def hold_amended(state: State, task: TaskRecord, text: str, caller: Caller) -> None:
    """Only a rebase keeps a delivery waiting. What it makes of a writer's words needs an approval."""
    if caller.may_approve:
        return
    for seq in state.dependents.get(task.seq, ()):
        if task.seq in state.waiting_on.get(seq, ()) and is_delivery(delivery := state.tasks[seq]):
            delivery.edit_notes().task.checkpoint.landing.held = True
            state.touch(delivery)


def check_approve(state: State, task: TaskRecord, caller: Caller) -> None:
    if task.noted.task.checkpoint.landing.check_files and _is_bot(state, caller):
        raise denied(f"Task {task.short_id} lands changed checks, which only a person may approve")


def _is_bot(state: State, caller: Caller) -> bool:
    stored = state.documents(principals.TOKENS).get(caller.token_id)
    principal = stored and principals.find(state, stored.token.workspace, stored.token.principal)
    return principal is not None and principal.kind == PRINCIPAL_KIND_BOT


def hold_retried(task: TaskRecord) -> None:
    """Only an approver may land without approval, so a delivery that needed none now does."""
    if is_delivery(task) and not task.scheduling.approval:
        task.edit_notes().hold_reason = "It was cancelled, and retried by someone who may not approve"


def adapt_remedy(task: TaskRecord, remedy: str) -> str:
    code = task.noted.task.failure.code
    if code == FAILURE_CODE_VERIFY_FAILED and is_delivery(task) and not task.noted.step.resolve:
        return (
            "Merge again with --resolve to have its agent fix it, or fix the branch and `taskyard retry ID`"
        )
    if code in _UNLANDABLE and task.noted.step.stage == STAGE_DELIVER:
        return "Merge by hand, or remove the cause and run `taskyard retry ID`"
    return remedy
