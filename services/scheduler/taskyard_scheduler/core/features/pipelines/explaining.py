"""What `explain` says of a pipeline and its steps."""

from collections.abc import Iterator
from itertools import islice

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Blocker
from taskyard_common.pipelines import stage_name
from taskyard_scheduler.core.dispatch.blockers import MOST_NAMED
from taskyard_scheduler.core.features.pipelines.running import RunningPipeline
from taskyard_scheduler.core.model import phases
from taskyard_scheduler.core.model.record import FINISHED, PENDING, TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.feature import Explain

# These clear by themselves, so a step that waits for them is not stuck.
_TRANSIENT = (tasks.BLOCKER_KIND_SLOTS, tasks.BLOCKER_KIND_BACKOFF)
# The pipeline itself tells of this.
_UNTOLD = (*_TRANSIENT, tasks.BLOCKER_KIND_QUESTION)


def blockers(state: State, parent: TaskRecord, explain: Explain) -> Iterator[Blocker]:
    """The first step that is stuck, if one is, and then how far the pipeline has come."""
    pipeline = RunningPipeline(state, parent)
    stored = pipeline.stored
    steps = [
        step
        for chain in pipeline.chains()
        if (step := state.tasks.get(chain.step)) and step.status not in FINISHED
    ]
    waiting = ((step, next(explain(step))) for step in steps if step.status == PENDING)
    for step, blocker in islice((pair for pair in waiting if pair[1].kind not in _UNTOLD), 1):
        blocker.message = f"Its step {step.short_id} ({stage_name(step.noted.step.stage)}): {blocker.message}"
        blocker.task_ids[:] = [step.id]
        yield blocker
    message = f"The pipeline is at the stage {stage_name(stored.stage)}"
    if stored.stage == tasks.STAGE_WORK:
        total = len(pipeline.definition.names)
        message += f", with {total - stored.unapproved} of {total} subtasks approved"
    yield Blocker(
        kind=phases.STEPS.blocker,
        message=message,
        remedy=f"Follow it with `taskyard pipeline watch {parent.short_id}`",
        task_ids=[step.id for step in steps[:MOST_NAMED]],
    )


def adapt_remedy(task: TaskRecord, remedy: str) -> str:
    # The schema that the answer failed is not the user's.
    if task.noted.pipeline and task.noted.task.failure.code == tasks.FAILURE_CODE_INVALID_OUTPUT:
        remedy = (
            "Read `taskyard logs ID`, then `taskyard retry ID`, "
            "or run the pipeline again with a stronger --planner or --reviewer"
        )
    if task.is_pipeline:  # Its steps have the logs.
        remedy = remedy.replace("taskyard logs", "taskyard pipeline conversation")
    return remedy
