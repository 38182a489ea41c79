"""Picks among installed versions. A request is only ever compared with their names, never used as a path."""

import operator
import re
from collections.abc import Collection

Numbers = tuple[int, ...]

_NUMBERS = re.compile(r"\d{1,9}(?:\.\d{1,9})*")
_NEWEST = ("latest", "node", "stable", "current", "*")
_NODE_LINES = {"fermium": 14, "gallium": 16, "hydrogen": 18, "iron": 20, "jod": 22, "krypton": 24}
_BOUND = re.compile(r"([<>]=?|[\^~=])\s*v?(\d{1,9}(?:\.\d{1,9})*)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}


def numbers(version: str) -> Numbers:
    found = _NUMBERS.search(version)
    return tuple(map(int, found[0].split("."))) if found else ()


def best(tool: str, request: str, installed: Collection[str]) -> str | None:
    if request in installed:
        return request
    request = re.sub(r"^(prefix:|c?python[-@]?|ruby-|go|v)(?=\d)|(\.[x*])+$", "", request.lower())
    # Any vendor's Java will do. Of other tools, a name with more words is another build, such as PyPy.
    fitting = [
        name
        for name in installed
        if numbers(name) and _fits(request, name) and (tool == "java" or _words(name) <= _words(request))
    ]
    return max(fitting, key=numbers, default=None)


def closest(tool: str, request: str, installed: Collection[str]) -> str | None:
    """The newest of the same line of releases."""
    line = numbers(request)[: 1 if tool in ("node", "java") else 2]
    return best(tool, ".".join(map(str, line)), installed) if line else None


def _words(version: str) -> set[str]:
    return set(re.findall(r"[a-z]+", version.lower())) - {"v"}


def _fits(request: str, name: str) -> bool:
    have = numbers(name)
    if request in _NEWEST:
        return True
    if lts := re.fullmatch(r"lts(?:[/-](.+))?", request):
        return have[0] % 2 == 0 if lts[1] in (None, "*", "latest") else have[0] == _NODE_LINES.get(lts[1])
    if "||" in request:
        return any(_fits(part.strip(), name) for part in request.split("||"))
    if bounds := _BOUND.findall(request):
        return all(_is_within(have, sign, numbers(bound)) for sign, bound in bounds)
    wanted = numbers(request)
    return bool(wanted) and have[: len(wanted)] == wanted and _words(request) <= _words(name)


def _is_within(have: Numbers, sign: str, bound: Numbers) -> bool:
    if sign in "^~":
        fixed = 1 if sign == "^" else min(2, len(bound))
        return have >= bound and have[:fixed] == bound[:fixed]
    return bool(_COMPARISONS[sign](have[: len(bound)], bound))
