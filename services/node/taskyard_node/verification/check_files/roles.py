"""Guesses from a path whether a file that a command runs is part of a check, or the product under it."""

import re
from posixpath import basename

SOURCE = re.compile(r".*\.(pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|rb|php|[ch](pp|xx)?|cc|cs|swift)")
SOURCE_FOLDERS = {"src", "lib", "app", "source", "pkg", "internal", "cmd", "dist"}

_CHECKING = re.compile(
    r"(?<![a-z])(run|self|unit)?(tests?|checks?|specs?|verify|validate|lint|ci|qa|e2e|smoke|grader?"
    r"|acceptance|integration|regression|conformance)(?![a-z])"
)
_TOOLING = re.compile(r"(^|/)\.?(scripts?|tools?|hack|support|github|dev)/|(^|/)run\.\w+$")
_ENTRY_POINTS = {
    "app",
    "main",
    "__main__",
    "server",
    "serve",
    "www",
    "index",
    "cli",
    "wsgi",
    "asgi",
    "worker",
    "api",
}


def sounds_like_check(path: str) -> bool:
    return _CHECKING.search(path.lower()) is not None


def is_tooling(path: str) -> bool:
    return sounds_like_check(path) or _TOOLING.search(path) is not None


def is_product(path: str) -> bool:
    if is_tooling(path):
        return False
    return basename(path).partition(".")[0] in _ENTRY_POINTS or not SOURCE_FOLDERS.isdisjoint(path.split("/"))
