"""The telling part of a CI job's log."""

import re

from taskyard.redaction import guesser

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f\ufeff]")
_TIME = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ?")
_TELLING = re.compile(
    r"\berror(\[\w+\]| \w+)?:|^\W*(ERROR|FAIL(ED|URES?)?|not ok|panic|fatal)\b|\bFAILED\b"
    r"|(Error|Exception)\b[:(]"
    r"|Traceback \(|panicked at|^E {3}|^\s*[✕✗×●] |^\s+\d+ failing|^\S+:\d+:\d+: |##\[error\]"  # noqa: RUF001
)
# Actions marks a step's failure so. What follows the last is cleaning up.
_FAILED_STEP = "##[error]"
_BEFORE, _AFTER, _LAST_LINES, _LONGEST_LINE = 4, 10, 30, 400


def telling_part(log: str, most: int = 8000) -> str:
    """The end, and what surrounds the first errors: a long run's cause is often far from its end."""
    lines = [_line(each) for each in log.replace("\r\n", "\n").rstrip().split("\n")]
    failures = [number for number, line in enumerate(lines) if line.startswith(_FAILED_STEP)]
    del lines[failures[-1] + 1 if failures else len(lines) :]
    kept: set[int] = set()
    used = 0

    def keep(numbers: range, limit: int) -> None:
        nonlocal used
        for number in numbers:
            if 0 <= number < len(lines) and number not in kept and used + len(lines[number]) < limit:
                kept.add(number)
                used += len(lines[number]) + 1

    keep(range(len(lines) - 1, len(lines) - 1 - _LAST_LINES, -1), most // 3)
    for number, line in enumerate(lines):
        if used < most - _LONGEST_LINE and _TELLING.search(line):
            keep(range(number - _BEFORE, number + _AFTER + 1), most)
    shown = (("[…]\n" if each and each - 1 not in kept else "") + lines[each] for each in sorted(kept))
    return guesser.text("\n".join(shown))


def _line(text: str) -> str:
    # A progress bar redraws its line after each carriage return.
    return _ESCAPES.sub("", _TIME.sub("", text.lstrip("\ufeff")).rpartition("\r")[2])[:_LONGEST_LINE]
