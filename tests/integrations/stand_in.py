"""What the stand-in trackers share: a loopback server with routes, a record of requests, and faults."""

import json
import re
import threading
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.http_server import LocalServer, QuietHandler
from tests.support.waiting import PATIENCE


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes
    route: str = ""
    status: int = 0

    @property
    def json(self):
        return json.loads(self.body)


def route(line):
    """A method that gets the Request and the pattern's groups, and gives (status, JSON[, headers])."""

    def mark(method):
        method.pattern = re.compile(line)
        return method

    return mark


class StandIn(LocalServer):
    """A fault is a status or a whole answer in place of the real one, or one of these words.

    "lose" does what was asked and hangs up. "stall" does it and says nothing until the client gives up.
    """

    def __init__(self):
        super().__init__(_Handler)
        self.lock = threading.RLock()
        self.requests, self.faults = [], {}
        self.around = lambda request, apply: apply()
        self.routes = [each for name in dir(type(self)) if hasattr(each := getattr(self, name), "pattern")]

    def asked(self, name):
        return [request for request in self.requests if request.route == name]

    def refuse(self, request):
        """The answer to a request that may not be made."""

    def served(self, request, answer):
        """Hears of each answer that is no injected fault."""

    def answer(self, request):
        for method in self.routes:
            if found := method.pattern.fullmatch(f"{request.method} {request.path}"):
                request.route = method.__name__
                break
        else:
            return 404, {"message": "Not Found"}

        def apply():
            with self.lock:
                answer = self.refuse(request) or method(request, *map(unquote, found.groups()))
                self.served(request, answer)
                return answer

        self.requests.append(request)
        fault = self.faults[request.route].pop(0) if self.faults.get(request.route) else None
        if isinstance(fault, int | tuple):
            return (fault, {"message": "Injected"}) if isinstance(fault, int) else fault
        answer = self.around(request, apply)
        return fault or answer


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        answer = self.server.answer(request) if len(body) == length else "lose"
        if not isinstance(answer, tuple):
            self.close_connection = True
            if answer == "stall":
                self.connection.settimeout(PATIENCE)
                self.rfile.read(1)
            elif callable(answer):
                answer(self)
            return
        request.status, value, *more = answer
        content = b"" if value is None else json.dumps(value, separators=(",", ":")).encode()
        self.reply(request.status, dict(*more).items(), content)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET
