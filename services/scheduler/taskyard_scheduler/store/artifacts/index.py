"""The index of artifacts. A row comes before its bytes and goes after them, so no bytes are ever orphaned."""

import asyncio
import hashlib
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from sqlalchemy import bindparam, func, select

from taskyard._support.limits import MAX_ARTIFACT_BYTES, MAX_RUN_ARTIFACT_BYTES, MAX_RUN_ARTIFACTS, MIB
from taskyard._support.times import seconds
from taskyard.errors import Code, TaskyardError, not_found, quoted
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_CHECKPOINT, ARTIFACT_KIND_FILE, Artifact
from taskyard_scheduler.store.artifacts.blobs import Blobs
from taskyard_scheduler.store.base import MODEST_BYTES, Store, StoreFull
from taskyard_scheduler.store.schema import artifact_chunks, artifacts
from taskyard_scheduler.store.writes import Mode, Statement, Write, every_column

# Room beside a task's own files for its index, output, patch, bundle and checkpoint.
_EXTRA_ARTIFACTS = 50
_UPLOAD_SECONDS = 3600
_REMEMBERED_OVERFLOWS = 1000

_BEGIN = every_column(Mode.INSERT, artifacts)
_FINISH = Statement(Mode.UPDATE, artifacts, ("id", "size", "description"))
_WITHDRAW = Statement(Mode.UPDATE, artifacts, ("id", "created_at", "description"))
_DELETE = Statement(Mode.DELETE, artifacts, ("id",))
_WHOLE = select(artifacts.c.description).where(artifacts.c.description.is_not(None))
_FIND = _WHOLE.where(artifacts.c.id == bindparam("id"), artifacts.c.project == bindparam("project"))
_IN_RUN = (artifacts.c.task_seq == bindparam("seq"), artifacts.c.run == bindparam("run"))
_TOTALS = select(func.count(), func.coalesce(func.sum(artifacts.c.size), 0)).where(*_IN_RUN)
_CHECKPOINT_TOTALS = _TOTALS.where(artifacts.c.kind == ARTIFACT_KIND_CHECKPOINT)
_OTHER_TOTALS = _TOTALS.where(artifacts.c.kind != ARTIFACT_KIND_CHECKPOINT)
_FILES = select(artifacts.c.id).where(*_IN_RUN, artifacts.c.kind == ARTIFACT_KIND_FILE)
_OF_RUN = _WHOLE.where(*_IN_RUN).order_by(artifacts.c.created_at)


class Artifacts:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        self._store = store
        self.blobs = blobs
        self._discarding: set[asyncio.Task[None]] = set()
        # Runs whose files did not fit. Their other uploads, under way or on their way, must not stay.
        self._overflowed = deque[tuple[int, int]](maxlen=_REMEMBERED_OVERFLOWS)

    async def save(self, artifact: Artifact, project: str, seq: int, chunks: AsyncIterator[bytes]) -> None:
        """Store a file, and fill in its size and digest. `seq` is 0 for a file of no task.

        An upload that fails leaves nothing behind.
        """
        if self._has_overflowed(artifact, seq):
            raise _no_room(artifact)
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                await self._save(artifact, project, seq, chunks)
            if self._has_overflowed(artifact, seq):
                raise _no_room(artifact)
        except StoreFull as full:
            await asyncio.shield(self._discard(artifact, reclaim=True))
            ((_, earlier),) = await self._store.rows(_TOTALS, seq=seq, run=artifact.run) if seq else [(0, 0)]
            if artifact.size + earlier < MODEST_BYTES and not self._has_overflowed(artifact, seq):
                raise
            if seq and (seq, artifact.run) not in self._overflowed:
                self._overflowed.append((seq, artifact.run))
                await asyncio.shield(self._discard(artifact, reclaim=True, with_files_of=seq))
            raise _no_room(artifact) from full
        except BaseException as error:
            await asyncio.shield(self._discard(artifact, reclaim=self._has_overflowed(artifact, seq)))
            if isinstance(error, TimeoutError):
                message = f"The upload took over {_UPLOAD_SECONDS // 60} minutes: send it over a faster link"
                raise TaskyardError(Code.DEADLINE_EXCEEDED, message) from None
            raise

    def _has_overflowed(self, artifact: Artifact, seq: int) -> bool:
        return artifact.kind == ARTIFACT_KIND_FILE and (seq, artifact.run) in self._overflowed

    def _discard(self, artifact: Artifact, reclaim: bool, with_files_of: int = 0) -> asyncio.Task[None]:
        """In a task of its own, since a caller that hangs up cancels the upload's."""

        async def discard() -> None:
            with suppress(TaskyardError):  # Retention deletes it later.
                await self.delete([artifact.id])
                if with_files_of:
                    files = await self._store.rows(_FILES, seq=with_files_of, run=artifact.run)
                    await self.delete([row.id for row in files])
                if reclaim:
                    await self.delete_abandoned(seconds(artifact.created_at) - _UPLOAD_SECONDS)
                    await self._store.reclaim(artifact_chunks)

        self._discarding.add(task := asyncio.create_task(discard()))
        task.add_done_callback(self._discarding.discard)
        return task

    async def _save(self, artifact: Artifact, project: str, seq: int, chunks: AsyncIterator[bytes]) -> None:
        room, digest = await self._room(seq, artifact), hashlib.sha256()

        async def measured() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                artifact.size += len(chunk)
                if artifact.size > room:
                    raise _too_much()
                digest.update(chunk)
                yield chunk

        begun = seconds(artifact.created_at)
        row = (artifact.id, project, seq, artifact.run, artifact.kind, artifact.name, begun, 0, None)
        await self._store.write([(_BEGIN, [row])])
        await self.blobs.put(artifact.id, measured())
        artifact.sha256 = digest.hexdigest()
        await self._store.write([(_FINISH, [(artifact.id, artifact.size, artifact.SerializeToString())])])

    async def _room(self, seq: int, artifact: Artifact) -> int:
        """Checkpoints have room of their own, since they repeat the other files."""
        if not seq:
            return MAX_ARTIFACT_BYTES
        totals = _CHECKPOINT_TOTALS if artifact.kind == ARTIFACT_KIND_CHECKPOINT else _OTHER_TOTALS
        ((count, size),) = await self._store.rows(totals, seq=seq, run=artifact.run)
        if count >= MAX_RUN_ARTIFACTS + _EXTRA_ARTIFACTS:
            raise _too_much()
        return min(MAX_ARTIFACT_BYTES, MAX_RUN_ARTIFACT_BYTES - int(size))

    async def find(self, project: str, id: str) -> Artifact:
        description = await self._store.value(_FIND, id=id, project=project) if id.isalnum() else None
        if description is None:
            raise not_found(f"No artifact {quoted(id)} in project {project}: see `taskyard artifacts ID`")
        return Artifact.FromString(description)

    async def of_run(self, seq: int, run: int) -> dict[str, Artifact]:
        """By name. An upload that was repeated counts once."""
        found = (Artifact.FromString(row[0]) for row in await self._store.rows(_OF_RUN, seq=seq, run=run))
        return {f"{artifact.name}\n{artifact.kind}": artifact for artifact in found}

    async def delete(self, ids: Collection[str]) -> None:
        if ids:
            await self.blobs.delete(ids)
            await self._store.write([(_DELETE, [(id,) for id in ids])])

    async def delete_checkpoints(self, superseded: Collection[tuple[int, str]]) -> None:
        """What a checkpoint shares with another task or with a result stays."""
        checkpoints = select(artifacts.c.task_seq, artifacts.c.id).where(
            artifacts.c.kind == ARTIFACT_KIND_CHECKPOINT
        )
        named = [id for _, id in superseded if id.isalnum()]
        rows = await self._store.rows_among(lambda some: checkpoints.where(artifacts.c.id.in_(some)), named)
        await self.delete([id for _, id in {tuple(row) for row in rows} & set(superseded)])

    async def delete_abandoned(self, begun_before: float) -> None:
        """Uploads that broke off, and what has been withdrawn."""
        unfinished = select(artifacts.c.id).where(artifacts.c.description.is_(None))
        while rows := await self._store.rows(
            unfinished.where(artifacts.c.created_at < begun_before).limit(100)
        ):
            await self.delete([row.id for row in rows])


def withdrawal(ids: Collection[str]) -> list[Write]:
    """Hides artifacts at one stroke, and leaves their bytes to delete_abandoned."""
    return [(_WITHDRAW, [(id, 0.0, None) for id in ids])] if ids else []


def _no_room(artifact: Artifact) -> TaskyardError:
    return TaskyardError(
        Code.OUT_OF_RANGE,
        f"The database's disk has no room for {quoted(artifact.name)}: leave smaller files, "
        "enlarge that disk, or keep artifacts in S3",
    )


def _too_much() -> TaskyardError:
    return TaskyardError(
        Code.OUT_OF_RANGE,
        f"A run may store {MAX_RUN_ARTIFACTS:,} files, of {MAX_ARTIFACT_BYTES // MIB:,} MiB each "
        f"and {MAX_RUN_ARTIFACT_BYTES // MIB:,} MiB in all: leave fewer or smaller ones",
    )
