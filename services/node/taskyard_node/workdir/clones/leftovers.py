"""What git leaves in a clone when it is killed or runs out of room."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from taskyard_node.storage.folders import discard

_UNFINISHED = (
    *("objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep", "objects/pack/*.temp"),
    *("objects/tmp_*", "objects/??/tmp_*", "objects/??/*.temp", "lfs/incomplete/*", "lfs/tmp/*"),
    *("*.lock", "refs/**/*.lock"),
)


def remove_leftovers(clone: Path) -> None:
    """Nothing may be writing to the clone."""
    for pattern in _UNFINISHED:
        for path in list(clone.glob(pattern)):
            discard(path)


@contextmanager
def leaving_nothing_unfinished(clone: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        remove_leftovers(clone)
        raise
