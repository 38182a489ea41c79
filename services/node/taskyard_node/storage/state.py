"""The node's state folder: its lock, its id, and results that await acknowledgement."""

import fcntl
import hashlib
import os
import uuid
from pathlib import Path

import structlog
from google.protobuf.message import DecodeError

from taskyard._support.durable import DRAFT_SUFFIX, write_private
from taskyard.errors import failed_precondition, invalid
from taskyard.v1.node_service_pb2 import AttemptResult

log = structlog.get_logger()


class StateFolder:
    """Locked until the process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.attempts = self.path / "attempts"
        self._results = self.path / "results"
        try:
            for folder in (self.path, self.attempts, self._results):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            id_file = self.path / "id"
            if not id_file.exists():
                write_private(id_file, f"{uuid.uuid4()}\n")
            self.node_id = id_file.read_text().strip()
        except BlockingIOError:
            raise failed_precondition(
                f"Another node is using {self.path}: stop it, or give this one its own --state-dir"
            ) from None
        except OSError as error:
            raise invalid(
                f"Cannot use {self.path} ({error.strerror}): give a writable folder with --state-dir"
            ) from None

    def save_result(self, result: AttemptResult) -> None:
        write_private(self._file(result.attempt_token), result.SerializeToString())

    def forget_result(self, token: str) -> None:
        self._file(token).unlink(missing_ok=True)

    def saved_results(self) -> list[AttemptResult]:
        for unfinished in self._results.glob(f"*{DRAFT_SUFFIX}"):
            unfinished.unlink()
        results = []
        for file in self._results.glob("*.result"):
            try:
                results.append(AttemptResult.FromString(file.read_bytes()))
            except DecodeError:
                log.warning("saved result is damaged, so its task will run again", file=str(file))
                file.unlink()
        return results

    def _file(self, token: str) -> Path:
        return self._results / f"{hashlib.sha256(token.encode()).hexdigest()}.result"
