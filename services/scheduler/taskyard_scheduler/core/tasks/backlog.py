"""The caps on what waits. A running pipeline's new steps are exempt, or it could never drain.

Half of each shared cap is kept for the workspaces in equal parts, and the other half goes to whoever comes
first. So a workspace can use more than its part, and none can take another's.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain

from taskyard._support.limits import MIB
from taskyard.errors import TOO_MANY, Code, TaskyardError, overloaded
from taskyard.v1.event_pb2 import EVENT_TYPE_FAILED, EventType
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_scheduler.core.model.holdings import Holdings
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.record import PENDING, PROCESSING
from taskyard_scheduler.core.model.state import Policy, State
from taskyard_scheduler.core.shared.feature import hooks

# A failure ends all that depend on it in one commit. Webhooks that take failures divide it.
MOST_DEPENDENCIES = 100_000
MOST_DELIVERIES = 40_000
# Each is a route that placement looks at.
MOST_FALLBACK_LISTS = 256
# Each is named in the project's status.
MOST_EXECUTORS = 10_000
# It grows with a max_backlog above the default.
MOST_HELD_BYTES = 512 * MIB

_RETRY_SECONDS = 60
_MAKE_ROOM = "let some finish, or cancel some"


def has_room(state: State, project: Project) -> bool:
    return (_no_places(state, project, 1) or _no_memory(state, project)) is None


def require_room(state: State, project: Project, count: int) -> None:
    if refusal := _no_places(state, project, count) or _no_memory(state, project):
        raise refusal


def require_deliverable(state: State, project: Project, event: EventType.ValueType, count: int) -> None:
    if count > 1:
        require_few_deliveries(count, _deliveries(state, project, event))


def require_few_deliveries(count: int, each: int) -> None:
    if count * each > MOST_DELIVERIES:
        raise TaskyardError(
            Code.INVALID_ARGUMENT,
            f"That would make {each} webhook deliveries for each of {count:,} tasks, and a call may make "
            f"{MOST_DELIVERIES:,}: send fewer tasks at a time, or have fewer webhooks take that event",
            reason=TOO_MANY,
        )


def require_memory(state: State, project: Project) -> None:
    """Before a task that is there already is made to hold more."""
    if refusal := _no_memory(state, project):
        raise refusal


def require_dependencies(state: State, project: Project, count: int) -> None:
    if not count:
        return
    most = MOST_DEPENDENCIES // max(_deliveries(state, project, EVENT_TYPE_FAILED), 1)
    if count + state.extension(Holdings).of[project].dependencies > most:
        raise overloaded(
            f"The waiting tasks of project {project.name} would have over {most:,} "
            f"dependencies in all: {_MAKE_ROOM}",
            retry_after=_RETRY_SECONDS,
        )


def require_executors(state: State, project: Project, specs: Sequence[TaskSpec]) -> None:
    holdings = state.extension(Holdings)
    held, allowed = holdings.of[project].executor_lists, holdings.allowed_lists[project]
    asked = {
        (each.executor, *each.fallback_executors) if each.fallback_executors else (each.executor,)
        for each in specs
    }
    if new := {each for each in asked if each not in held and each not in allowed}:
        chains = sum(len(each) > 1 for each in chain(held, allowed, new)) if max(map(len, new)) > 1 else 0
        for count, most, what in (
            (chains, MOST_FALLBACK_LISTS, "lists of fallback executors"),
            (len(held) + len(allowed) + len(new), MOST_EXECUTORS, "executors"),
        ):
            if count > most:
                raise overloaded(
                    f"The unfinished tasks of project {project.name} would name over {most:,} "
                    f"different {what}: {_MAKE_ROOM}",
                    retry_after=_RETRY_SECONDS,
                )
        allowed |= new


def _deliveries(state: State, project: Project, event: EventType.ValueType) -> int:
    return sum(count(state, project, event) for count in hooks(state).count_deliveries)


def _no_places(state: State, project: Project, count: int) -> TaskyardError | None:
    cap = state.policy.max_backlog
    if len(state.tasks) + count <= cap // 2:
        return None
    used, most = _share(state, project, cap, lambda each: each.counts[PENDING] + each.counts[PROCESSING])
    if used + count <= most:
        return None
    limit = (
        f"its cap of {cap:,}" if most == cap else f"workspace {project.stored.workspace}'s share of {most:,}"
    )
    return overloaded(
        f"The backlog would pass {limit} unfinished tasks: "
        "let some finish, cancel some, or raise the scheduler's max_backlog",
        retry_after=_RETRY_SECONDS,
    )


def _no_memory(state: State, project: Project) -> TaskyardError | None:
    holdings = state.extension(Holdings)
    if holdings.bytes <= MOST_HELD_BYTES // 2:
        return None
    cap = int(MOST_HELD_BYTES * max(state.policy.max_backlog / Policy.max_backlog, 1))
    used, most = _share(state, project, cap, lambda each: holdings.of[each].bytes)
    if used < most:
        return None
    return overloaded(
        f"The unfinished tasks of workspace {project.stored.workspace} fill its {most / MIB:,.0f} MiB of the "
        f"scheduler's memory with their own checks, needs, keys and amendments: {_MAKE_ROOM}",
        retry_after=_RETRY_SECONDS,
    )


def _share(state: State, project: Project, cap: int, use: Callable[[Project], int]) -> tuple[int, int]:
    """What the project's workspace uses of a cap, and the most that it may."""
    used = Counter[str]()
    for each in state.projects.values():
        used[each.stored.workspace] += use(each)
    kept = cap // (2 * len(used))
    own = used.pop(project.stored.workspace)
    return own, max(kept, cap - sum(max(theirs, kept) for theirs in used.values()))
