"""A pipeline as lines of text."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from taskyard._support.enums import UNFINISHED, word
from taskyard._support.times import seconds
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import Pipeline, PipelineStep
from taskyard_cli.output import views
from taskyard_cli.output.formatting import amount, short, span
from taskyard_cli.output.printing import one_line
from taskyard_common.pipelines import stage_name

_LOOKS = {
    tasks.TASK_STATUS_PENDING: ("○", "yellow"),
    tasks.TASK_STATUS_PROCESSING: ("●", "cyan"),
    tasks.TASK_STATUS_COMPLETED: ("✓", "green"),
    tasks.TASK_STATUS_FAILED: ("✗", "red"),
    tasks.TASK_STATUS_CANCELLED: ("-", "dim"),
}


class Line(NamedTuple):
    text: str
    style: str = ""
    # Whether it is about something that is running or stuck. A short screen keeps these.
    active: bool = False


def title(step: tasks.Step) -> str:
    return stage_name(step.stage) + (f" {step.round}" if step.round > 1 else "")


def outcome(pipeline: Pipeline, step: PipelineStep) -> tuple[str, str, str]:
    """A step's mark, its style, and what it has to say."""
    mark, style = _LOOKS.get(step.status, ("?", ""))
    if step.phase == tasks.TASK_PHASE_NEEDS_INPUT:
        return "?", "yellow", "needs an answer"
    if step.status == tasks.TASK_STATUS_PENDING:
        return (
            mark,
            style,
            ". ".join(filter(None, (step.blocker.message, step.failure.message))) or word(step, "phase"),
        )
    if step.status == tasks.TASK_STATUS_PROCESSING:
        return (
            mark,
            style,
            (views.progress(step.progress) or "running") + f" (run {step.runs})" * (step.runs > 1),
        )
    if step.status != tasks.TASK_STATUS_COMPLETED:
        return mark, style, step.failure.message
    if step.step.stage == tasks.STAGE_PLAN:
        return ("↺", "yellow", "invalid") if _was_refused(pipeline, step) else (mark, style, "")
    if step.step.stage != tasks.STAGE_REVIEW:
        return mark, style, step.summary
    if not step.step.subtask:
        return (
            ("↺", "yellow", "changes to the merge")
            if _sent_back(pipeline, step)
            else (mark, style, "approved")
        )
    subtask = next((each for each in pipeline.subtasks if each.name == step.step.subtask), None)
    for verdict in subtask.verdicts if subtask else ():
        if verdict.task_id == step.task_id:
            return (
                (mark, style, "approved")
                if verdict.approved
                else ("↺", "yellow", f"changes: {verdict.comments}")
            )
    return "?", "yellow", "no verdict"


def _was_refused(pipeline: Pipeline, plan: PipelineStep) -> bool:
    plans = [each for each in pipeline.steps if each.step.stage == tasks.STAGE_PLAN]
    if later := plans[plans.index(plan) + 1 :]:
        return later[0].step.round > plan.step.round  # An amendment starts again from round 1.
    return short(plan.task_id) in pipeline.task.failure.message


def _sent_back(pipeline: Pipeline, review: PipelineStep) -> bool:
    """For a review of the merge."""
    own = [each for each in pipeline.steps if not each.step.subtask]
    if later := own[own.index(review) + 1 :]:
        return later[0].step.stage in (tasks.STAGE_MERGE, tasks.STAGE_REVIEW)
    return short(review.task_id) in pipeline.task.failure.message


def lines(pipeline: Pipeline) -> Iterator[Line]:
    task = pipeline.task
    facts = [
        views.phase(task) if task.status in UNFINISHED else word(task, "status"),
        _took(task.created_at, task.finished_at),
        amount(task.usage),
    ]
    yield Line(f"Pipeline {short(pipeline.id)}  {', '.join(filter(None, facts))}", "bold", True)
    yield Line(one_line(pipeline.spec.goal[:300]), "dim", True)

    by_subtask: dict[str, list[PipelineStep]] = {}
    for step in pipeline.steps:
        by_subtask.setdefault(step.step.subtask, []).append(step)
    own = by_subtask.get("", [])
    branches = [[_step(pipeline, step)] for step in own if step.step.stage == tasks.STAGE_PLAN]
    for subtask, status in zip(pipeline.manifest.subtasks, pipeline.subtasks, strict=True):
        steps = [_step(pipeline, step) for step in by_subtask.get(subtask.name, ())]
        stopped = status.HasField("failure")
        after = f", after {', '.join(subtask.after)}" if subtask.after else ""
        how = "stopped" if stopped else word(status, "state").replace("_", " ")
        heading = f"{one_line(subtask.name)} ({how}{one_line(after[:200])})"
        active = stopped or any(line.active for line in steps)
        branches.append(
            [
                Line(heading, "red" if stopped else "" if steps else "dim", active),
                *_drawn([[each] for each in steps]),
            ]
        )
    branches += [[_step(pipeline, step)] for step in own if step.step.stage != tasks.STAGE_PLAN]
    if task.status in UNFINISHED:
        to_come = [tasks.STAGE_MERGE, *[tasks.STAGE_DELIVER] * bool(pipeline.spec.into)]
        branches += [[Line(f"○ {stage_name(each)}", "dim")] for each in to_come if each > pipeline.stage]
    yield from _drawn(branches)


def _drawn(branches: list[list[Line]]) -> Iterator[Line]:
    for number, (first, *rest) in enumerate(branches, 1):
        last = number == len(branches)
        yield first._replace(text=("└─ " if last else "├─ ") + first.text)
        for line in rest:
            yield line._replace(text=("   " if last else "│  ") + line.text)


def _step(pipeline: Pipeline, step: PipelineStep) -> Line:
    mark, style, said = outcome(pipeline, step)
    took = "" if step.status == tasks.TASK_STATUS_PENDING else _took(step.started_at, step.finished_at)
    executor = "" if step.step.stage == tasks.STAGE_DELIVER else step.executor
    parts = [f"{mark} {title(step.step):8}", short(step.task_id), one_line(executor), took, one_line(said)]
    return Line("  ".join(filter(None, parts)), style, step.status in UNFINISHED)


def _took(start: Timestamp, end: Timestamp) -> str:
    return span(int(max((seconds(end) or time.time()) - seconds(start), 0))) if start.seconds else ""


def costs(pipeline: Pipeline) -> str:
    spent = [f"{stage_name(each.stage)} {used}" for each in pipeline.costs if (used := amount(each.usage))]
    return f"Cost by stage: {'; '.join(spent)}" if spent else ""


def ending(pipeline: Pipeline) -> list[str]:
    """For a finished pipeline: a headline, then what to do next."""
    task, name = pipeline.task, short(pipeline.id)
    details, result = [costs(pipeline)], task.result
    if task.status != tasks.TASK_STATUS_COMPLETED:
        more = " --budget AMOUNT" * (task.failure.code == tasks.FAILURE_CODE_BUDGET_EXCEEDED)
        details.append(f"Next: taskyard pipeline conversation {name}, or taskyard retry {name}{more}")
        if task.HasField("question"):
            details[-1] = f"Next: taskyard answer {name} TEXT"
        return [f"Pipeline {name} {word(task, 'status')}: {one_line(task.failure.message)}", *details]
    landed = f"landed on {pipeline.spec.into}" if pipeline.spec.into else ""
    facts = [f"Pipeline {name} completed", views.change(result), views.checks(task), landed]
    if result.files_changed and not landed:
        details.append(
            f"Next: taskyard diff {name}, taskyard fetch {name}, or taskyard merge {name} --into BRANCH"
        )
    return [", ".join(filter(None, facts)) + ".", *details, *views.verdict_lines(task)]
