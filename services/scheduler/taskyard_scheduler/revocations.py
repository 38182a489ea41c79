"""A list of revoked tokens beside the database, so that restoring an older backup does not revive them."""

from pathlib import Path

import structlog

from taskyard.home import Home
from taskyard_common.internal.v1.directory_pb2 import StoredToken
from taskyard_scheduler.core.model.changes import Changes
from taskyard_scheduler.replica import Observer

log = structlog.get_logger()


def revoked_tokens(home: Home) -> set[str]:
    return set(_file(home).read_text().split()) if _file(home).exists() else set()


class RevocationList(Observer):
    def __init__(self, home: Home) -> None:
        self._home = home

    def committed(self, changes: Changes, seconds: float) -> None:
        if not changes.directory_changed:
            return
        saved = (each.body for each in changes.documents.values() if each)
        if ids := [
            each.token.id for each in saved if isinstance(each, StoredToken) and not each.token.is_active
        ]:
            try:
                with _file(self._home).open("a") as file:
                    file.writelines(f"{id}\n" for id in ids)
            except OSError as error:
                log.warning("a restore would revive a token", tokens=ids, cause=str(error))


def _file(home: Home) -> Path:
    return home.path / "revoked-tokens"
