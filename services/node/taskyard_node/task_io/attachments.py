"""The files that come with a task. They lie outside the workdir, and so stay out of its commit."""

import re
from collections.abc import Sequence
from pathlib import Path

from taskyard._support.concurrency import overlapped
from taskyard._support.limits import MAX_ATTACHMENT_BYTES, MIB
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK, Attachment
from taskyard_node.contract import Artifacts, AttachedFile, AttemptFailed

FOLDER = "input/attachments"
# The formats that every provider takes, by how a file starts: its name may say otherwise.
_IMAGES = {
    rb"\x89PNG\r\n\x1a\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
}


async def download(
    attachments: Sequence[Attachment], artifacts: Artifacts, folder: Path
) -> list[AttachedFile]:
    async def fetch(each: Attachment) -> AttachedFile:
        folder.mkdir(exist_ok=True)
        path = folder / Path(each.name).name
        try:
            await artifacts.download(each.artifact_id, path)
        except AttemptFailed:
            message = f"The attachment {quoted(each.name)} is not stored in this project: attach it again"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message) from None
        if path.stat().st_size > MAX_ATTACHMENT_BYTES:
            message = f"The attachment {quoted(each.name)} is over {MAX_ATTACHMENT_BYTES // MIB} MiB"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, f"{message}: attach a smaller file")
        return AttachedFile(path, each.artifact_id, _image_type(path))

    return [file async for file in overlapped(fetch, attachments)]


def _image_type(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(12)
    return next((type for mark, type in _IMAGES.items() if re.match(mark, start, re.DOTALL)), "")


def about_attachments(files: Sequence[AttachedFile]) -> str:
    """For an agent that has tools to read them with."""
    heading = "## Attachments\nThe user attached these files. They are not part of the repository."
    return "\n".join([heading, *(f"- {each.path}" for each in files)]) if files else ""
