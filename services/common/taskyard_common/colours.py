"""The colour codes in what a program prints for a terminal."""

import re

_CODES = re.compile(r"\x1b\[[0-9;]*[mK]")


def uncoloured(text: str) -> str:
    return _CODES.sub("", text)
