"""Uploading the files that come with a task."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from taskyard._support.limits import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, MIB
from taskyard.errors import invalid, not_found, quoted
from taskyard.v1.artifact_service_pb2 import Artifact
from taskyard.v1.task_pb2 import Attachment


class Uploader(Protocol):
    async def upload(self, path: Path) -> Artifact: ...


def local_file(attachment: Attachment) -> Path | None:
    """Until it has an artifact id, an attachment's name is a path on this machine."""
    return None if attachment.artifact_id else Path(attachment.name).expanduser()


def check_files(attachments: Iterable[Attachment]) -> None:
    """Refuse one task's files before anything is uploaded."""
    paths = [path for path in map(local_file, attachments) if path]
    if len(paths) > MAX_ATTACHMENTS:
        raise invalid(f"There are {len(paths):,} attachments and the limit is {MAX_ATTACHMENTS}: give fewer")
    for path in paths:
        name = quoted(str(path), 200)
        if not path.exists():
            raise not_found(f"There is no file {name} to attach: check the path")
        if not path.is_file():
            raise invalid(f"{name} is not a plain file: attach files one by one, or an archive")
        if path.stat().st_size > MAX_ATTACHMENT_BYTES:
            raise invalid(f"{name} is over {MAX_ATTACHMENT_BYTES // MIB} MiB: attach a smaller file")


async def upload_all(client: Uploader, attachments: Iterable[Attachment]) -> None:
    """Upload those that are still paths, each file once, and fill in their names and ids."""
    uploaded: dict[Path, str] = {}
    for attachment in attachments:
        if path := local_file(attachment):
            if path not in uploaded:
                check_files([attachment])
                uploaded[path] = (await client.upload(path)).id
            attachment.name, attachment.artifact_id = path.name, uploaded[path]
