"""Task flags as changes to a spec that exists."""

from collections.abc import Sequence

import click
from click.core import ParameterSource

from taskyard._support.protojson import suggestion
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_cli.parsing.flags import WrongUsage, option

unset_option = option(
    "--unset", "FLAG", "A task flag to take away, such as budget. Repeatable.", multiple=True
)

# The fields that a flag fills, where they are not named as it is.
_FIELDS = {
    "approval": ("approval", "approval_reason"),
    "attach": ("attachments",),
    "best_of": ("best_of", "candidate_executors"),
    "fallback": ("fallback_executors",),
    "key": ("idempotency_key",),
    "label": ("labels",),
    "participant": ("participant_id",),
    "pr": ("pull_request",),
    "repo": ("repo", "ref", "source", "git"),
}


def change_spec(spec: TaskSpec, given: TaskSpec, unset: Sequence[str]) -> None:
    """What is given replaces a field whole, except that labels and models by executor are added."""
    context, known = click.get_current_context(), TaskSpec.DESCRIPTOR.fields_by_name
    typed = [
        name for name in context.params if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    ]
    # A flag that was typed as 0 or as empty leaves no trace in `given`.
    cleared = [name for name in typed if name in known and context.params[name] in (0, "")]
    for flag in unset:
        name = flag.removeprefix("--").replace("-", "_")
        if name not in _FIELDS and name not in known:
            raise WrongUsage(f"--unset does not know {quoted(flag)}: {suggestion(name, [*_FIELDS, *known])}")
        cleared += _FIELDS.get(name, [name])
    cleared += (
        field.name for field, _ in given.ListFields() if field.name not in ("labels", "executor_models")
    )
    if given.executor:
        cleared += ["candidate_executors", *["participant_id"] * (not given.participant_id)]
    elif given.participant_id:
        cleared.append("executor")
    if given.repo:
        cleared += ["source", "git"]
    for name in cleared:
        spec.ClearField(name)  # type: ignore[arg-type]
    spec.MergeFrom(given)
