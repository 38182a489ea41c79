"""How schedulers and gateways tell that a database has been restored."""

from taskyard_common.internal.v1.directory_pb2 import DirectoryVersion


def has_gone_back(seen: DirectoryVersion, now: DirectoryVersion) -> bool:
    return now.founded_at == seen.founded_at and now.number < seen.number
