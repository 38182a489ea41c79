"""Telling a full disk from other errors."""

import errno
import re

from taskyard._git.command import GitError

# Git starts a line with "remote:" when it is the server's disk.
_GIT_OUT_OF_SPACE = re.compile(
    r"^(?!remote:).*(No space left on device|Disk quota exceeded|Out of diskspace)$", re.MULTILINE
)


def comes_of_full_disk(error: BaseException | None) -> bool:
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        if isinstance(error, GitError) and _GIT_OUT_OF_SPACE.search(error.stderr):
            return True
        error = error.__cause__ or error.__context__
    return False
