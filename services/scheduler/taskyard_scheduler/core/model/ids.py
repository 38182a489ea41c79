"""Task ids: UUIDs that look random but need no index.

The first twelve digits are the task's sequence number, scrambled reversibly and written lowest digit
first. So an id gives its row, and a prefix of k digits gives the sequence number modulo 16**k.
The other digits are random, so ids do not repeat after a restore. So is the first sequence number, so
that a short id from one installation means nothing in another.
"""

import re

from taskyard.errors import TaskyardError, invalid, not_found, quoted

_MASK = (1 << 48) - 1
_SCRAMBLE = 0x9E3779B97F4B
_UNSCRAMBLE = pow(_SCRAMBLE, -1, _MASK + 1)
_PREFIX = re.compile(r"[0-9a-f]{1,8}|[0-9a-f]{8}-[0-9a-f-]{0,27}")
_MOST_CANDIDATES = 500

# From this many characters on, a prefix fits only one of the first four billion tasks.
SHORT_LENGTH = 8
FULL_LENGTH = 36


def id_suffix(entropy: bytes) -> str:
    digits = entropy.hex()
    return f"-8{digits[:3]}-8{digits[3:6]}-{digits[6:18]}"


def task_id(seq: int, suffix: str) -> str:
    code = f"{seq * _SCRAMBLE & _MASK:012x}"[::-1]
    return f"{code[:8]}-{code[8:]}{suffix}"


def candidates(prefix: str, last_seq: int = _MASK, first_seq: int = 0) -> range:
    """The sequence numbers of all tasks whose id can start with the prefix."""
    if not _PREFIX.fullmatch(prefix):
        return range(0)
    digits = prefix.replace("-", "")[:12]
    step = 16 ** len(digits)
    found = range(first_seq + (int(digits[::-1], 16) * _UNSCRAMBLE - first_seq) % step, last_seq + 1, step)
    if len(found) > _MOST_CANDIDATES:
        raise ambiguous(prefix)
    return found


def ambiguous(prefix: str) -> TaskyardError:
    return invalid(f"{quoted(prefix)} could mean several tasks: give more of the id")


def unknown(prefix: str, project: str) -> TaskyardError:
    return not_found(f"No task {quoted(prefix)} in project {project}: see `taskyard list`")
