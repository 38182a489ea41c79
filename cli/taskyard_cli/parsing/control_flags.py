"""The flags that tasks and pipelines share: models, efforts, attachments and uncommitted edits."""

from collections.abc import Sequence

from google.protobuf.internal.containers import MessageMap

from taskyard.attachments import check_files
from taskyard.v1.pipeline_service_pb2 import PipelineSpec
from taskyard.v1.task_pb2 import Attachment, ModelChoice, TaskSpec
from taskyard_cli.parsing.flags import NON_EMPTY, Decorator, WrongUsage, option, switch

attach_option = option(
    "--attach", "FILE", "A screenshot or document for the agent. Repeatable.", multiple=True, type=NON_EMPTY
)


def control_flags(whose: str) -> list[Decorator]:
    """`whose` says what NAME may be in NAME=VALUE."""
    return [
        option("--model", "[NAME=]MODEL", f"The model of --executor, or of NAME: {whose}.", multiple=True),
        option("--effort", "[NAME=]LEVEL", "How hard it thinks, such as low or high.", multiple=True),
        attach_option,
        switch("--uncommitted", "Start from the working tree, with its edits and untracked files."),
    ]


def attachments(paths: Sequence[str]) -> list[Attachment]:
    """They are uploaded later."""
    found = [Attachment(name=path) for path in dict.fromkeys(paths)]
    check_files(found)
    return found


def set_controls(
    spec: TaskSpec | PipelineSpec,
    model: Sequence[str],
    effort: Sequence[str],
    attach: Sequence[str],
    uncommitted: bool,
) -> None:
    named: MessageMap[str, ModelChoice] = (
        spec.executor_models if isinstance(spec, TaskSpec) else spec.role_models
    )
    for field, given in (("model", model), ("effort", effort)):
        for text in given:
            name, _, value = text.rpartition("=")
            target = named[name] if name else spec
            if not value:
                raise WrongUsage(f"--{field} is empty: give it a value, or leave the flag out")
            if getattr(target, field):
                raise WrongUsage(f"--{field} takes one value, but is given twice{name and f' for {name}'}")
            setattr(target, field, value)
    spec.attachments.extend(attachments(attach))
    if uncommitted:
        spec.uncommitted, spec.repo = True, spec.repo or "."
