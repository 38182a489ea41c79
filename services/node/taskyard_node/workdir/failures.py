"""Turns the errors of git and the disk into an attempt's failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from tarfile import TarError

from taskyard._git.command import GitError
from taskyard.v1.task_pb2 import FailureCode
from taskyard_node.contract import AttemptFailed
from taskyard_node.storage.full_disk import comes_of_full_disk


@contextmanager
def failing_as(code: FailureCode.ValueType, what: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (GitError, OSError, TarError, RecursionError) as error:
        remedy = "" if comes_of_full_disk(error) else remedy
        raise AttemptFailed(code, f"{what}: {error}{remedy and f'; {remedy}'}") from error
