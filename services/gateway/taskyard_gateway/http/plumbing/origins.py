"""Keeping other sites' pages from using a browser's way to the gateway."""

import ipaddress
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import Request

from taskyard.errors import Code, TaskyardError, quoted
from taskyard_common.settings import Settings
from taskyard_gateway.http.plumbing.replies import HttpError


class Hosts:
    """A page can point a name of its own at the gateway (DNS rebinding), but not an address."""

    def __init__(self, settings: Settings) -> None:
        named = ["localhost", settings.http_listen, settings.http_url, *settings.http_hosts]
        self._patterns = [name for name in map(_name_in, named) if name]
        self.check = lru_cache(64)(self._check)

    def _check(self, host: str) -> None:
        name = _name_in(host)
        try:
            ipaddress.ip_address(name)
        except ValueError:
            if not any(fnmatchcase(name, pattern) for pattern in self._patterns):
                problem = f"The gateway does not answer to the name {quoted(name)}"
                raise HttpError(421, f"{problem}: add it to the setting http_hosts") from None


def _name_in(address: str) -> str:
    try:
        return (urlsplit(address if "://" in address else f"//{address}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def require_own_page(request: Request, proof: bool) -> None:
    """Refuse a browser's request from another origin. With `proof`, also one that does not say."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        own = site in ("same-origin", "none")
    elif origin is not None:
        own = origin.partition("://")[2] == request.headers.get("host")
    else:
        own = not proof
    if not own:
        message = "A session works only from the console's own pages: from elsewhere, send a bearer token"
        raise TaskyardError(Code.PERMISSION_DENIED, message, reason="CROSS_ORIGIN")
