"""What the node says to an agent."""

from collections.abc import Callable, Sequence
from pathlib import Path

from taskyard.redaction import start_of
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import CheckRun, TaskSpec
from taskyard_node.task_io.inputs import to_json
from taskyard_node.task_io.pipes import describe_exit

_LAST_MESSAGE = "Its last message:"


def opening(assignment: Assignment, digest: str, dependencies: Path) -> str:
    """For a new conversation: the task, with all that came after it."""
    note = assignment.checkpoint.note
    return joined(
        _task(assignment.spec),
        digest and f"## Results of the tasks before this one\nAll are in full in {dependencies}.{digest}",
        note and f"## Earlier work\nThe working directory holds earlier work. Build on it.\n\n{note}",
        amended(assignment.amendments),
        _answer_form(assignment.spec),
    )


def resuming(assignment: Assignment) -> str:
    """For a conversation that an earlier run began. It restates the task, in case the agent has lost it."""
    spec, checkpoint = assignment.spec, assignment.checkpoint
    if spec.follows and not has_own_checkpoint(assignment):
        return joined(_task(spec), amended(assignment.amendments), _answer_form(spec))
    return joined(
        "Continue your earlier work. Your edits are in place; the working directory may have moved.",
        checkpoint.note.partition(_LAST_MESSAGE)[0].strip(),
        f"## The task\n{_task(spec)}",
        amended(assignment.amendments[checkpoint.amendments_seen :]),
        _answer_form(spec),
    )


def left_aside(notes: Sequence[str]) -> str:
    return joined(
        "Some of what you did is not in your result, and will be lost:",
        "\n".join(f"- {note}" for note in notes),
        "Bring in whatever belongs to the task, and leave the rest. Then give your whole final answer again.",
    )


def has_own_checkpoint(assignment: Assignment) -> bool:
    """As opposed to that of the task that it follows."""
    return assignment.checkpoint.note.startswith(_heading(assignment))


def conflicts(paths: Sequence[str]) -> str:
    request = "Merging the earlier tasks' work left conflict markers. Resolve them in:"
    return "\n".join([request, *paths[:100]]) if paths else ""


def change(patch: str, cut_from: str) -> str:
    """For a reviewer. `cut_from` is the base commit, if the patch is not whole."""
    rest = cut_from and f"\nIt is cut short here. `git diff {cut_from} HEAD` shows all of it."
    return f"\n\n### The diff\n{patch.rstrip() or 'No file changed.'}{rest}"


def amended(amendments: Sequence[str]) -> str:
    return joined("## Further instructions", *amendments) if amendments else ""


def describe_check(check: CheckRun, tail: int = 0) -> str:
    command = _excerpt(check.command, 500)
    return f"`{command}` {describe_exit(check.exit_code)}:\n{check.output_tail[-tail:]}".rstrip(":\n")


def wrong_answer(complaint: str) -> str:
    return joined(complaint, "Answer again, with only the corrected JSON.")


def handoff(assignment: Assignment, ending: str, last_message: str, redact: Callable[[str], str]) -> str:
    """The note in a checkpoint. An agent reads it, so `redact` should not guess."""
    ending, last_message, asked = map(redact, (ending, last_message, assignment.spec.prompt))
    return joined(
        f"{_heading(assignment)}, run {assignment.run} by {assignment.executor}: {_excerpt(ending, 2000)}",
        last_message and f"{_LAST_MESSAGE}\n{_excerpt(last_message, 1000)}",
        asked and f"It was asked:\n{_excerpt(asked, 700)}",
    )


def _excerpt(text: str, length: int) -> str:
    return text if len(text) <= length else f"{start_of(text, length)} […]"


def _heading(assignment: Assignment) -> str:
    return f"Task {assignment.task_id}"


def _task(spec: TaskSpec) -> str:
    return joined(spec.prompt, f"## Input\n{to_json(spec.payload)}" if spec.payload else "")


def _answer_form(spec: TaskSpec) -> str:
    rule = "## Your answer\nYour last message must be only JSON that satisfies this JSON Schema:\n"
    return spec.output_schema and rule + spec.output_schema


def joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
