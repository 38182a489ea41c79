"""Reading a plan, checking it, and making it the manifest."""

import json
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from google.protobuf.struct_pb2 import Value

from taskyard.errors import quoted
from taskyard.v1.pipeline_service_pb2 import SUBTASK_STATE_APPROVED, SUBTASK_STATE_WAITING, Subtask
from taskyard.v1.task_pb2 import STAGE_WORK
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pipelines_pb2 import StoredSubtask
from taskyard_common.pipelines import MAX_MANIFEST_BYTES, MAX_SUBTASK_NAME_LENGTH, MAX_SUBTASK_PROMPT_BYTES
from taskyard_scheduler.core.features.pipelines import catalog, edits
from taskyard_scheduler.core.features.pipelines.catalog import Catalog
from taskyard_scheduler.core.features.pipelines.running import RunningPipeline
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.core.shared.schemas import strict_object
from taskyard_scheduler.core.tasks import readiness, versions

_MOST_FAULTS = 10
_TEXT = {"type": "string"}
_FORM = "The answer must be a JSON object whose `subtasks` is a list of objects"


class BadPlan(Exception):
    def __init__(self, *faults: str) -> None:
        super().__init__("; ".join(faults))


def schema(pipeline: RunningPipeline, workers: Catalog) -> str:
    subtask = strict_object(
        name=_TEXT,
        prompt=_TEXT,
        executor={**_TEXT, "enum": list(workers)},
        needs={"type": "array", "items": _TEXT},
        after={"type": "array", "items": _TEXT},
    )
    subtasks = {"type": "array", "items": subtask, "maxItems": pipeline.spec.max_subtasks}
    return json.dumps(strict_object(subtasks=subtasks))


def read(answer: Value, most: int) -> list[Subtask]:
    """Our nodes have held the answer to the schema, but another kind of node may not have."""
    listed = answer.struct_value.fields.get("subtasks")
    if listed is None or not listed.HasField("list_value"):
        raise BadPlan(_FORM)
    _check_count(len(listed.list_value.values), most)
    return [_subtask(each) for each in listed.list_value.values]


def _subtask(value: Value) -> Subtask:
    if not value.HasField("struct_value"):
        raise BadPlan(_FORM)
    fields = value.struct_value.fields

    def text(field: str, value: Value) -> str:
        if not value.HasField("string_value"):
            raise BadPlan(f"A subtask's `{field}` holds something that is not a string")
        return value.string_value.strip()

    def texts(field: str) -> list[str]:
        if not fields[field].HasField("list_value"):
            raise BadPlan(f"A subtask's `{field}` is not a list")
        return [text(field, each) for each in fields[field].list_value.values]

    given: dict[str, Any] = {key: texts(key) for key in ("needs", "after") if key in fields}
    given |= {key: text(key, fields[key]) for key in ("name", "prompt", "executor") if key in fields}
    return Subtask(**given)


def _check_count(count: int, most: int) -> None:
    if count > most:
        raise BadPlan(f"The plan has {count:,} subtasks and the limit is {most}")


def adopt(pipeline: RunningPipeline, proposed: Sequence[Subtask], editor: Caller | None = None) -> None:
    """Make the next version of the manifest, or raise BadPlan and change nothing."""
    begun = pipeline.begun()
    if editor is None:
        proposed = edits.keep(pipeline, proposed)
    for each in proposed:
        each.executor = each.executor or pipeline.spec.executor
        each.after[:], each.needs[:] = list(dict.fromkeys(each.after)), list(dict.fromkeys(each.needs))
    # Restating a subtask that has begun is harmless.
    new = [
        each for each in proposed if each.name not in begun or each.prompt != begun[each.name].subtask.prompt
    ]
    whole = [*(each.subtask for each in begun.values()), *new]
    _check_count(len(whole), pipeline.spec.max_subtasks)
    if faults := list(islice(_faults(whole, len(begun), catalog.workers(pipeline)), _MOST_FAULTS)):
        raise BadPlan(*faults)

    if editor is not None:
        edits.record(pipeline, whole)
    edit = _differences([each.subtask for each in pipeline.subtasks()], whole)
    subtasks = begun | {each.name: StoredSubtask(subtask=each, state=SUBTASK_STATE_WAITING) for each in new}
    for name in pipeline.definition.names:
        pipeline.forget(name)
    for stored in subtasks.values():
        stored.ClearField("dependents")
    for name, stored in subtasks.items():
        unmet = [each for each in stored.subtask.after if subtasks[each].state != SUBTASK_STATE_APPROVED]
        stored.unmet = len(unmet)
        for parent in unmet:
            subtasks[parent].dependents.append(name)
        pipeline.save_subtask(stored)
    pipeline.definition.names[:] = list(subtasks)
    pipeline.save_definition()
    pipeline.stored.unapproved = sum(each.state != SUBTASK_STATE_APPROVED for each in subtasks.values())
    pipeline.stored.version += 1
    pipeline.stored.ClearField("chain")
    if pipeline.spec.approve_plan:
        _hold(pipeline, editor, edit)
    else:
        pipeline.stored.stage = STAGE_WORK
    pipeline.save()


def _differences(old: Sequence[Subtask], new: Sequence[Subtask]) -> str:
    before, after = ({each.name: each for each in plan} for plan in (old, new))
    groups = {
        "added": [name for name in after if name not in before],
        "changed": [name for name in after if name in before and before[name] != after[name]],
        "removed": [name for name in before if name not in after],
    }
    told = (
        f"{verb} {', '.join(map(quoted, names[:3]))}" + f" and {len(names) - 3} more" * (len(names) > 3)
        for verb, names in groups.items()
        if names
    )
    return ", ".join(told) or "no subtask differs"


def _hold(pipeline: RunningPipeline, editor: Caller | None, edit: str) -> None:
    parent, notes = pipeline.parent, pipeline.parent.edit_notes()
    pipeline.stored.plan_held = True
    notes.hold_reason = (
        f"Version {pipeline.stored.version} of its plan is ready; "
        f"read it with `taskyard pipeline plan {parent.short_id}`"
    )
    if editor is not None:
        versions.record_change(parent, editor, f"edited the plan ({edit})")
    elif parent.scheduling.approval or notes.counted_reason or versions.current(parent) > 1:
        versions.record_hold(parent)
    # Otherwise this is the first question, and the task's version stays the plan's through every edit.
    notes.counted_reason, pipeline.stored.held_at_version = notes.hold_reason, versions.current(parent)
    notes.task.ClearField("decision")
    if parent.status not in FINISHED:
        readiness.set_held(pipeline.state, parent, True)
    pipeline.state.touch(parent)
    pipeline.announce("the plan awaits approval")


def _faults(subtasks: list[Subtask], begun: int, workers: Catalog) -> Iterator[str]:
    if not subtasks:
        yield "The plan has no subtasks"
    if sum(each.ByteSize() for each in subtasks) > MAX_MANIFEST_BYTES:
        yield f"The plan is over {MAX_MANIFEST_BYTES:,} bytes"
    places = {each.name: place for place, each in reversed(list(enumerate(subtasks)))}
    for place, each in enumerate(subtasks[begun:], begun):
        name = quoted(each.name)
        if not (0 < len(each.name) <= MAX_SUBTASK_NAME_LENGTH and each.name.isprintable()):
            yield f"The name {name} is not one line of 1 to {MAX_SUBTASK_NAME_LENGTH} characters"
        if places[each.name] < begun:
            yield f"The subtask {name} has begun and cannot change: add one with another name after it"
        elif places[each.name] != place:
            yield f"Two subtasks are named {name}"
        if not each.prompt.strip() or len(each.prompt.encode()) > MAX_SUBTASK_PROMPT_BYTES:
            yield f"The prompt of {name} is empty or over {MAX_SUBTASK_PROMPT_BYTES:,} bytes"
        if each.executor not in workers:
            yield f"The executor {quoted(each.executor)} of {name} is not one of {', '.join(workers)[:300]}"
        elif each.needs and not any(has.issuperset(each.needs) for has in workers[each.executor]):
            yield f"No node with {each.executor} has what {name} needs: {quoted(', '.join(each.needs))}"
        for unknown in (other for other in each.after if other not in places):
            yield f"{name} comes after {quoted(unknown)}, which is not a subtask"
    try:
        TopologicalSorter({each.name: each.after for each in subtasks}).prepare()
    except CycleError as error:
        yield f"The dependencies form a cycle: {quoted(' → '.join(error.args[1][::-1]), 300)}"
