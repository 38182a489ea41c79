"""A task's model, effort and images, in OpenCode's terms."""

import shutil
from pathlib import Path

from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.agents.config_files import table_at
from taskyard_node.agents.settings import merged
from taskyard_node.agents.task_options import asked, new_images
from taskyard_node.agents.turn import Json, Turn
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.executors.opencode import providers

# These have no entry in OpenCode's catalogue to say what a model can do.
_CUSTOM = "@ai-sdk/openai-compatible"


def model_of(run: Run, settings: Json) -> tuple[str, str]:
    """A task chooses the model, and never the provider: the operator has chosen where code may go."""
    provider, own = providers.choice(settings)
    return provider, asked(run).model.removeprefix(f"{provider}/") or own


def accept_model(turn: Turn, called: Json) -> None:
    """For the plugin's word of the first call to the task's model."""
    turn.announce(called["id"])
    if (effort := asked(turn.run).effort) and effort not in called["efforts"]:  # OpenCode would ignore it.
        known = ", ".join(called["efforts"]) or "none"
        message = f"OpenCode has no effort {quoted(effort)} for {quoted(called['name'])}. It has: {known}"
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)


def arguments(run: Run, settings: Json) -> list[str]:
    """A resumed session would keep its earlier model, so the model is always named."""
    provider, model = model_of(run, settings)
    args = [f"--model={provider}/{model}"] if model else []
    if effort := asked(run).effort:
        args.append(f"--variant={effort}")
    return [*args, *(f"--file={path}" for path in _image_paths(run))]


def with_declared_model(run: Run, settings: Json) -> Json:
    """OpenCode drops the images and the effort for a custom model that does not declare them."""
    provider, model = model_of(run, settings)
    if not model or table_at(settings, "provider", provider).get("npm") != _CUSTOM:
        return settings
    declared: Json = {}
    if effort := asked(run).effort:
        declared["variants"] = {effort: {"reasoningEffort": effort}}
    if any(each.image_type for each in run.attachments):
        declared["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    return merged({"provider": {provider: {"models": {model: declared}}}}, settings)


def _image_paths(run: Run) -> list[Path]:
    """OpenCode takes a file's type from its name."""
    paths = []
    for image in new_images(run):
        named = image.path.parent.parent / "images" / f"{image.path.name}.{image.image_type.split('/')[1]}"
        named.parent.mkdir(exist_ok=True)
        paths.append(Path(shutil.copyfile(image.path, named)))
    return paths
