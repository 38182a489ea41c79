"""Saving an agent's conversation, so that any node can continue it."""

import asyncio
import hashlib
from pathlib import Path

from taskyard.errors import TaskyardError
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_CHECKPOINT
from taskyard.v1.task_pb2 import Checkpoint, Usage
from taskyard_node.contract import Artifacts, AttemptFailed, Executor, Run
from taskyard_node.task_io.secrets import Secrets


class Conversations:
    """Moves one attempt's conversation to and from the artifact store."""

    def __init__(
        self, run: Run, executor: Executor, artifacts: Artifacts, secrets: Secrets, scratch: Path
    ) -> None:
        self._secrets = secrets
        self._run, self._executor, self._artifacts = run, executor, artifacts
        self._file = scratch / "conversation"
        self._saved = (b"", "")  # The digest and the artifact.

    async def restore(self) -> str | None:
        """Take up the checkpoint's conversation if it is this executor's. Returns the cause if that fails."""
        assignment, conversation = self._run.assignment, self._run.conversation
        checkpoint = assignment.checkpoint
        if checkpoint.executor != assignment.executor or not checkpoint.conversation_artifact_id:
            return None
        try:
            await self._artifacts.download(checkpoint.conversation_artifact_id, self._file)
            conversation.id = checkpoint.conversation_id
            conversation.usage.CopyFrom(checkpoint.conversation_usage)
            conversation.images_seen = set(checkpoint.images_seen)
            await self._executor.restore_conversation(self._run, self._file)
        except (AttemptFailed, TaskyardError, OSError) as error:
            conversation.id, conversation.usage = "", Usage()
            return str(error)
        return None

    async def save(self, checkpoint: Checkpoint) -> str | None:
        """Add the conversation, if there is one, to the checkpoint. Returns the cause if that fails."""
        try:
            await self._save(checkpoint)
        except (AttemptFailed, TaskyardError, OSError) as error:
            return str(error)
        return None

    async def _save(self, checkpoint: Checkpoint) -> None:
        conversation = self._run.conversation
        self._file.unlink(missing_ok=True)
        if not await self._executor.save_conversation(self._run, self._file):
            return
        checkpoint.conversation_id = conversation.id
        checkpoint.conversation_usage.CopyFrom(conversation.usage)
        checkpoint.images_seen[:] = sorted(conversation.images_seen)
        self._secrets.learn(self._executor.secrets())
        await asyncio.to_thread(self._secrets.blank_out, self._file)
        digest = await asyncio.to_thread(_digest, self._file)
        if digest != self._saved[0]:
            self._saved = (
                digest,
                await self._artifacts.upload(self._file, "conversation", ARTIFACT_KIND_CHECKPOINT),
            )
        checkpoint.conversation_artifact_id = self._saved[1]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
