"""Which repositories a node's patterns admit. The scheduler routes by this and the node checks it again."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import unquote


def repo_allowed(patterns: Iterable[str], repo: str) -> bool:
    if not repo or repo.startswith("-") or ".." in unquote(repo).replace(":", "/").split("/"):
        return False
    return any(_matches(_plain(repo), _plain(pattern)) for pattern in patterns)


def _plain(location: str) -> str:
    return location.rstrip("/").removesuffix(".git")


def _matches(repo: str, pattern: str) -> bool:
    # Only the star is special: brackets and question marks occur in real paths and URLs.
    literal = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(repo, literal) and fnmatchcase(_authority(repo), _authority(literal) or "*")


def _authority(location: str) -> str:
    """The host part of a URL, so that a star in a host name cannot reach into the path."""
    return location.partition("://")[2].partition("/")[0]
