"""A host that was allowed for a task is allowed for the tasks that carry on its work."""

from taskyard._support.limits import MAX_QUESTIONS
from taskyard_common.host_questions import allows_host
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State


def pass_on(state: State, giver: TaskRecord, heir: TaskRecord) -> None:
    """Someone else's text gets only what an approver has allowed for such text."""
    known = {each.topic for each in heir.noted.task.answered if each.topic}
    new = [
        each
        for each in giver.noted.task.answered
        if allows_host(each)
        and each.topic not in known
        and (each.needs_approver or not heir.scheduling.automatic)
    ][: max(MAX_QUESTIONS - len(known), 0)]
    if new:
        heir.edit_notes().task.answered.extend(new)
        state.touch(heir)
        if heir.lane is not None:  # Answers change which nodes may run it.
            state.queue.remove(heir)
            state.queue.add(heir)
