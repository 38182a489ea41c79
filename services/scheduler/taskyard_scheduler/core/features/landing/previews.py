"""Showing a held delivery's approver what it would land.

A task of its own works that out, so that the delivery can be approved or rejected at any moment.
"""

from taskyard.v1.event_pb2 import EVENT_TYPE_PROGRESS, Event
from taskyard.v1.task_pb2 import Progress, Result, TaskSpec
from taskyard_common.internal.v1.pipelines_pb2 import StepOutput
from taskyard_common.landing import DELIVERY_LABEL
from taskyard_scheduler.core.features.landing.deliveries import preview_of
from taskyard_scheduler.core.model.changes import EventRow
from taskyard_scheduler.core.model.record import COMPLETED, FAILED, FINISHED, TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.model.transitions import move
from taskyard_scheduler.core.tasks import lifecycle, versions

# While a preview is unfinished, it and its delivery name each other here, by sequence number.
PAIRS = Kind("preview_pair", StepOutput)


def start(state: State, delivery: TaskRecord, spec: TaskSpec, source: StepOutput) -> None:
    """For a new delivery that is held."""
    asked = preview_of(spec)
    asked.labels[DELIVERY_LABEL] = delivery.id
    preview = lifecycle.create_step(state, delivery.project, asked, [source], f"delivery {delivery.short_id}")
    preview.edit_notes().step.preview = True
    state.save(PAIRS, str(delivery.seq), StepOutput(seq=preview.seq))
    state.save(PAIRS, str(preview.seq), StepOutput(seq=delivery.seq))


def listen(state: State, rows: list[EventRow]) -> None:
    if not (pairs := state.documents(PAIRS)):
        return
    for _, seq, *_ in rows:
        if (other := pairs.get(str(seq))) is None:
            continue
        delivery, preview = (state.tasks[each] for each in sorted((seq, other.seq)))
        if delivery.held and preview.status not in FINISHED:
            continue
        state.delete(PAIRS, str(delivery.seq))
        state.delete(PAIRS, str(preview.seq))
        if preview.status not in FINISHED:
            lifecycle.cancel(state, preview, f"delivery {delivery.short_id}", "it waits for approval no more")
        elif delivery.held:
            _show(state, delivery, preview)


def _show(state: State, delivery: TaskRecord, preview: TaskRecord) -> None:
    notes = delivery.edit_notes()
    if preview.status == COMPLETED:
        delivery.result = preview.result
        notes.task.checkpoint.landing.CopyFrom(preview.noted.task.checkpoint.landing)
        notes.task.checkpoint.landing.held = True
        notes.hold_reason = Result.FromString(preview.result or b"").output.strip()
    elif preview.status == FAILED:
        cause = preview.noted.task.failure.message
        notes.hold_reason = f"{delivery.scheduling.fields.approval_reason}. Its preview failed: {cause}"
    else:
        return
    # Nobody has changed the delivery, but an approval that names the version before has not seen this.
    notes.task.version, notes.counted_reason = versions.current(delivery) + 1, notes.hold_reason
    move(state, delivery, EVENT_TYPE_PROGRESS, Event(progress=Progress(step="previewed")))
