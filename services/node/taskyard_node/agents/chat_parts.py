"""Attachments as parts of a chat message, for a model that has no tool to read a file with."""

from collections.abc import Sequence

from taskyard._support.limits import MIB
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.agents.task_options import encoded
from taskyard_node.agents.turn import Json
from taskyard_node.contract import AttachedFile, AttemptFailed

_MAX_TEXT_BYTES = 1 * MIB


def with_attachments(message: Json, files: Sequence[AttachedFile]) -> Json:
    if not files:
        return message
    return message | {"content": [*map(_part, files), {"type": "text", "text": message["content"]}]}


def _part(file: AttachedFile) -> Json:
    if file.image_type:
        return {"type": "image_url", "image_url": {"url": f"data:{file.image_type};base64,{encoded(file)}"}}
    name, content = file.path.name, file.path.read_bytes()
    if content.startswith(b"%PDF-"):
        data = f"data:application/pdf;base64,{encoded(file)}"
        return {"type": "file", "file": {"filename": name, "file_data": data}}
    if len(content) > _MAX_TEXT_BYTES or b"\0" in content:
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK,
            f"A model with no tools cannot read {quoted(name)}: attach an image, a PDF or text under 1 MiB",
        )
    return {"type": "text", "text": f"## The attached file {name}\n{content.decode(errors='replace')}"}
