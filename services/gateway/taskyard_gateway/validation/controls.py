"""Checking a task's choice of model, its attachments, its uncommitted edits and its candidates."""

import re
from collections.abc import Collection, Mapping, Sequence

from taskyard._support.limits import MAX_ATTACHMENTS, MAX_NAME_LENGTH
from taskyard.errors import invalid, quoted
from taskyard.v1.task_pb2 import Attachment, ModelChoice, TaskSpec
from taskyard_gateway.validation import fields

# These end up in an agent's arguments and config, where braces, for one, would read a file.
_MODEL = re.compile(r"[\w@][\w.:/@+\[\]-]*", re.ASCII)
_EFFORT = re.compile(r"\w[\w-]*", re.ASCII)


def check_model(field: str, value: str) -> None:
    fields.line(field, value)
    if value and not _MODEL.fullmatch(value):
        raise invalid(f"{field} {quoted(value)} cannot name a model: give it as its provider does")


def check_effort(field: str, value: str) -> None:
    fields.line(field, value, 32)
    if value and not _EFFORT.fullmatch(value):
        raise invalid(f"{field} {quoted(value)} cannot name an effort: give a word such as low or high")


def check_choices(field: str, choices: Mapping[str, ModelChoice]) -> None:
    fields.names(field, list(choices), 72)
    for name, choice in choices.items():
        check_model(f"The model of {name}", choice.model)
        check_effort(f"The effort of {name}", choice.effort)


def require_known(choices: Mapping[str, ModelChoice], known: Collection[str]) -> None:
    if unknown := sorted(set(choices) - set(known)):
        raise invalid(
            f"A model or effort is given for {quoted(unknown[0])}, which takes no part: "
            f"name one of {', '.join(dict.fromkeys(filter(None, known)))}"
        )


def check_attachments(field: str, attachments: Sequence[Attachment]) -> None:
    fields.at_most(field, attachments, MAX_ATTACHMENTS)
    names = set()
    for each in attachments:
        fields.name("An attachment's name", each.name)
        fields.text("An attachment's name", each.name, MAX_NAME_LENGTH)
        if each.name in (".", "..") or "/" in each.name:
            raise invalid(f"The attachment name {quoted(each.name)} will not do: give one with no folder")
        if each.name in names:
            raise invalid(f"Two attachments are named {quoted(each.name)}: rename one")
        names.add(each.name)
        if not re.fullmatch(r"[0-9a-f]{32}", each.artifact_id):
            raise invalid(f"The attachment {quoted(each.name)} has no artifact id: upload the file first")


def check_together(spec: TaskSpec) -> None:
    """With best_of, `executor` may be a list with commas."""
    if spec.uncommitted and not (spec.git.uncommitted_sha and spec.source.bundle_artifact_id):
        raise invalid(
            "Only the submitter's machine has the uncommitted edits: "
            "submit with the CLI or MCP there, or call the SDK's `pin` first"
        )
    if spec.candidate_executors and not spec.best_of:
        raise invalid("The task has candidate_executors but no best_of: give both")
    if spec.best_of:
        _check_best_of(spec)
    if spec.executor_models:
        require_known(
            spec.executor_models, [spec.executor, *spec.candidate_executors, *spec.fallback_executors]
        )


def _check_best_of(spec: TaskSpec) -> None:
    if spec.participant_id or spec.task_type:
        raise invalid("A participant's task cannot have best_of: name executors instead")
    names = [*(name.strip() for name in spec.executor.split(",")), *spec.candidate_executors]
    fields.names("executor", names, len(names))
    if len(names) > spec.best_of:
        raise invalid(f"There are {len(names)} executors for {spec.best_of} candidates: raise best_of")
    spec.executor, *spec.candidate_executors[:] = names
    if spec.model and len(set(names)) > 1:
        raise invalid(
            f"The candidates have several executors: say whose model it is, as in {names[0]}={spec.model}"
        )
    for name in filter(lambda name: spec.effort and name != spec.executor, names):
        spec.executor_models[name].effort = spec.executor_models[name].effort or spec.effort
