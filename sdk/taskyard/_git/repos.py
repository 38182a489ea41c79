"""Which repositories a node's patterns admit. The scheduler routes by this and the node checks it again."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import unquote

# Git and curl end a host name at any of these, which a star would match straight through.
_DISGUISED_HOST = re.compile(r"[^/]*://[^/]*[?#\\]")


def repo_allowed(patterns: Iterable[str], repo: str) -> bool:
    if not repo or repo.startswith("-") or _DISGUISED_HOST.match(repo):
        return False
    if ".." in unquote(repo).replace(":", "/").split("/"):
        return False
    return any(_matches(_plain(repo), _plain(pattern)) for pattern in patterns)


def is_granted(patterns: Iterable[str], repo: str) -> bool:
    """As `repo_allowed`, but a repository's SSH and HTTPS addresses are one."""
    return repo_allowed(["*"], repo) and repo_allowed(map(_as_https, patterns), _as_https(repo))


def _as_https(location: str) -> str:
    if not (authority := _authority(location)):
        return location.removeprefix("file://")
    path = location.partition(authority)[2][1:] if "://" not in location else location.split("/", 3)[-1]
    return f"https://{authority.rpartition('@')[2].lower()}/{path.lstrip('/')}"


def _plain(location: str) -> str:
    return location.rstrip("/").removesuffix(".git")


def _matches(repo: str, pattern: str) -> bool:
    # Only the star is special: brackets and question marks occur in real paths and URLs.
    literal = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(repo, literal) and fnmatchcase(_authority(repo), _authority(literal) or "*")


def _authority(location: str) -> str:
    """The host part of a URL or of user@host:path, so that a star in it cannot reach into the path."""
    if "://" in location:
        return location.partition("://")[2].partition("/")[0]
    host, colon, _ = location.partition(":")
    return host if colon and "/" not in host else ""
