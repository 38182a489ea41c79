"""`merge --resolve`: a delivery that cannot land has its work rebased, and then lands that."""

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_DEPENDENCY_FAILED,
    FAILURE_CODE_MERGE_CONFLICT,
    FAILURE_CODE_VERIFY_FAILED,
    Failure,
    TaskSpec,
)
from taskyard_common.internal.v1.landing_pb2 import Resolver
from taskyard_common.landing import DELIVERY_LABEL
from taskyard_scheduler.core.features.landing import rebases
from taskyard_scheduler.core.model.changes import EventRow
from taskyard_scheduler.core.model.record import FINISHED, TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.tasks import allowed_hosts, lifecycle, readiness

# By the delivery's sequence number.
RESOLVERS = Kind("resolver", Resolver)
# More than one is needed only if the branch moves again meanwhile.
MAX_ROUNDS = 3
_RESOLVABLE = (FAILURE_CODE_MERGE_CONFLICT, FAILURE_CODE_VERIFY_FAILED)
_HIGHEST_PRIORITY = 2**31 - 1


def allow(state: State, delivery: TaskRecord, origin: rebases.Origin, branch: str) -> None:
    spec, holder = origin.spec, origin.holder
    rebases.aim(spec, branch, f"refs/heads/{branch}")
    spec.git.branch = branch
    spec.ClearField("source")  # The branch is that of the repository itself, and not of its origin.
    spec.labels[DELIVERY_LABEL] = delivery.id
    # It takes the delivery's turn, so that the queue does not move the branch under it.
    spec.concurrency_key = delivery.scheduling.concurrency_key
    spec.priority = min(spec.priority + 1, _HIGHEST_PRIORITY)
    resolver = Resolver(spec=spec, conversation=origin.conversation, work=holder.seq, work_id=holder.id)
    state.save(RESOLVERS, str(delivery.seq), resolver)


def start(state: State, delivery: TaskRecord, failure: Failure) -> bool:
    """Have a delivery that failed wait for a rebase, if it may have one and that could help."""
    resolver = state.documents(RESOLVERS).get(str(delivery.seq))
    if resolver is None or failure.code not in _RESOLVABLE or resolver.rounds >= MAX_ROUNDS:
        return False
    spec, work = TaskSpec(), (resolver.work, resolver.work_id)
    spec.CopyFrom(resolver.spec)
    actor = f"delivery {delivery.short_id}"
    rebase = rebases.create(state, delivery.project, spec, work, resolver.conversation, actor)
    rebase.edit_notes().review.serves_delivery = True
    allowed_hosts.pass_on(state, delivery, rebase)
    resolver.work, resolver.work_id, resolver.rounds = rebase.seq, rebase.id, resolver.rounds + 1
    state.save(RESOLVERS, str(delivery.seq), resolver)
    state.changes.dependencies.append((delivery.seq, resolver.rounds, rebase.seq))
    if readiness.needs_approval(delivery):  # Tells its node, which then holds the rebased work.
        delivery.edit_notes().task.checkpoint.landing.held = True
    readiness.wait_for(state, delivery, [rebase])
    return True


def listen(state: State, rows: list[EventRow]) -> None:
    if not (resolvers := state.documents(RESOLVERS)):
        return
    for _, seq, *_ in rows:
        if (resolver := resolvers.get(str(seq))) is None or (
            delivery := state.tasks[seq]
        ).status not in FINISHED:
            continue
        state.delete(RESOLVERS, str(seq))
        if not resolver.rounds or (rebase := state.tasks.get(resolver.work)) is None:
            continue
        if rebase.status not in FINISHED:
            lifecycle.cancel(state, rebase, f"delivery {delivery.short_id}", "it has ended")
        elif (failure := delivery.edit_notes().task.failure).code == FAILURE_CODE_DEPENDENCY_FAILED:
            cause = rebase.noted.task.failure.message
            failure.message = f"Nothing landed, for its rebase {rebase.short_id} did not complete: {cause}"
