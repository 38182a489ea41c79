"""The console's files."""

import hashlib
import mimetypes
from functools import cache
from pathlib import Path

from starlette.responses import RedirectResponse, Response

from taskyard.errors import not_found
from taskyard_gateway.http.plumbing.exchange import Exchange

_FOLDER = Path(__file__).parents[2] / "console"
# Served as one file each, to save requests.
_JOINED = {
    "css/all.css": [
        f"css/{name}.css" for name in ("base", "parts", "shell", "tasks", "task", "review", "pages")
    ],
    "first.js": ["theme.js", "vendor/preact.umd.js", "vendor/hooks.umd.js"],
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; manifest-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(), microphone=(), geolocation=(), payment=(), usb=()",
}


async def home(exchange: Exchange) -> Response:
    return RedirectResponse("/panel")


class _Files:
    """The page names its files under /panel/~HASH/, so a browser can keep them until one changes."""

    def __init__(self) -> None:
        paths = sorted(path for path in _FOLDER.rglob("*") if path.is_file())
        self._times = {path: path.stat().st_mtime_ns for path in paths}
        files = {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
        if "index.html" not in files:
            raise not_found("The console's files are missing: install Taskyard again")
        files |= {name: b"\n".join(files[part] for part in parts) for name, parts in _JOINED.items()}
        self.version = "~" + hashlib.sha256(b"\0".join(files.values())).hexdigest()[:16]
        files["index.html"] = files["index.html"].replace(b'"/panel/', f'"/panel/{self.version}/'.encode())
        self.contents = files

    def edited(self) -> bool:
        try:
            return any(path.stat().st_mtime_ns != at for path, at in self._times.items())
        except FileNotFoundError:
            return True


_files = cache(_Files)


async def page(exchange: Exchange) -> Response:
    """A path that is no file is one of the page's own views."""
    version, name = "", exchange.http.path_params.get("file", "")
    if name.startswith("~"):
        version, _, name = name.partition("/")
    if name not in _files().contents:
        version, name = "", "index.html"
        if _files().edited():
            _files.cache_clear()
    files = _files()
    # Another version's address, as during an upgrade, gets today's file, which must not be kept under it.
    caching = "max-age=31536000, immutable" if version == files.version else "no-cache"
    headers = {**_HEADERS, "Cache-Control": caching, "ETag": f'"{files.version}"'}
    if headers["ETag"] in exchange.http.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    media_type = mimetypes.guess_type(name)[0] or "text/plain"
    return Response(files.contents[name], headers=headers, media_type=media_type)
