"""What people have changed in a plan, which every later plan keeps."""

from collections.abc import Sequence

from taskyard.v1.pipeline_service_pb2 import SUBTASK_STATE_WAITING, Subtask
from taskyard_common.pipelines import MAX_SUBTASKS
from taskyard_scheduler.core.features.pipelines.running import RunningPipeline


def record(pipeline: RunningPipeline, new: Sequence[Subtask]) -> None:
    """Note how a person's plan differs from the current one, before it replaces that."""
    old, definition = {each.subtask.name: each.subtask for each in pipeline.subtasks()}, pipeline.definition
    names = {each.name for each in new}
    gone = [name for name in old if name not in names]
    definition.edited[:] = [
        each.name
        for each in new
        if each.name in definition.edited or each.name not in old or _differs(old[each.name], each, gone)
    ]
    definition.removed[:] = [*(name for name in definition.removed if name not in names), *gone][
        -MAX_SUBTASKS:
    ]


def _differs(old: Subtask, new: Subtask, gone: Sequence[str]) -> bool:
    """To wait for something else in place of a removed subtask is no edit of its own."""
    if (old.prompt, old.executor, old.needs) != (new.prompt, new.executor, new.needs):
        return True
    return old.after != new.after and not any(name in gone for name in old.after)


def waiting(pipeline: RunningPipeline) -> dict[str, Subtask]:
    return {
        each.subtask.name: each.subtask for each in pipeline.subtasks() if each.state == SUBTASK_STATE_WAITING
    }


def keep(pipeline: RunningPipeline, planned: Sequence[Subtask]) -> list[Subtask]:
    """The planner's subtasks, with the edits in force whether or not it has heeded them."""
    old, definition = waiting(pipeline), pipeline.definition
    edited = {name: old[name] for name in definition.edited if name in old}
    removed = {each.name: each.after for each in planned if each.name in definition.removed}
    plan = [edited.get(each.name, each) for each in planned if each.name not in removed]
    # An edited subtask that the planner left out comes back, with all that it waits for.
    names, needed = {each.name for each in plan}, list(edited)
    for name in needed:
        if name in edited or name not in names:
            needed += (parent for parent in old[name].after if parent in old and parent not in needed)
        if name not in names:
            plan.append(old[name])
    # Copies, because the stored plan must stay as it is if this one is refused.
    plan = [Subtask.FromString(each.SerializeToString()) for each in plan]
    for each in plan:
        after = list(each.after)
        for name in after:
            after += (parent for parent in removed.get(name, ()) if parent not in after)
        each.after[:] = [name for name in after if name not in definition.removed]
    return plan
