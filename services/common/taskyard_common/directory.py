"""How schedulers and gateways tell that a database has been restored."""

from taskyard_common.internal.v1.directory_pb2 import Directory, DirectoryVersion


def has_gone_back(seen: Directory, now: DirectoryVersion) -> bool:
    if now.founded_at != seen.version.founded_at or now.number >= seen.version.number:
        return False
    # After a way back to release 0.1.0, the database may have moved on since.
    return now.uncounted_until.ToNanoseconds() <= seen.sent_at.ToNanoseconds()
