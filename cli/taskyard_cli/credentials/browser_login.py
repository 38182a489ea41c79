"""Getting a token through a browser, which comes back to a port on this machine.

The code that it brings is worth nothing without the verifier, which never leaves this process before it.
"""

import hashlib
import queue
import secrets
import ssl
import sys
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx

from taskyard._support.protojson import from_dict
from taskyard._transport.tls import Certificates
from taskyard.errors import denied, invalid, unavailable
from taskyard.home import Home
from taskyard.v1.http_pb2 import SignInMethods
from taskyard_cli.output.printing import note

_WAIT_SECONDS = 600


class Console:
    def __init__(self, origin: str, authority: str, home: Home) -> None:
        self._origin = origin
        try:
            self._trust = (
                ssl.create_default_context(cadata=authority) if authority else httpx.create_ssl_context()
            )
        except (ssl.SSLError, TypeError):
            raise invalid("The file of --ca holds no PEM certificate") from None
        if home.get("tls_cert"):
            Certificates(home)  # It names what is wrong with the files.
            certificate, key = (Path(home.get(each)).expanduser() for each in ("tls_cert", "tls_key"))
            self._trust.load_cert_chain(certificate, key)

    def methods(self) -> SignInMethods:
        answer = self._call("GET", "/api/session/methods")
        known = SignInMethods.DESCRIPTOR.fields_by_name
        return from_dict({name: answer[name] for name in known if name in answer}, SignInMethods())

    def sign_in(self, methods: SignInMethods, workspace: str) -> str:
        verifier = secrets.token_urlsafe(32)
        wishes = {"challenge": hashlib.sha256(verifier.encode()).hexdigest(), "workspace": workspace}
        outcome = _through_browser(f"{self._origin}/api/session/oidc", wishes)
        if "code" not in outcome:
            raise denied(methods.refusals.get(outcome["refused"], "The sign-in was refused"))
        return str(
            self._call("POST", "/api/session/login", code=outcome["code"], verifier=verifier)["secret"]
        )

    def _call(self, method: str, path: str, **body: str) -> Any:
        try:
            response = httpx.request(method, self._origin + path, json=body or None, verify=self._trust)
            answer = response.json()
            if response.is_error:
                raise denied(answer["error"]["message"])
        except httpx.HTTPError as error:
            advice = "check the address and its port, and for mutual TLS tls_cert"
            if "CERTIFICATE_VERIFY" in str(error):
                advice = "give its CA with --ca, and use a name that its certificate has"
            raise unavailable(f"Cannot reach {self._origin} ({error}): {advice}") from None
        except (ValueError, LookupError, TypeError):
            raise invalid(
                f"{self._origin} does not answer as Taskyard's console: check the address"
            ) from None
        return answer


def _through_browser(start: str, wishes: dict[str, str]) -> dict[str, str]:
    outcomes = queue.SimpleQueue[dict[str, str]]()

    def take(address: str) -> bool:
        outcome = dict(parse_qsl(address.strip().partition("?")[2]))
        if is_end := bool(outcome.keys() & {"code", "refused"}):
            outcomes.put(outcome)
        return is_end

    class Return(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this tab, and go back to the terminal.")
            take(self.path)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    def take_pasted() -> None:
        # Unbuffered, since a thread that is left holding a buffer's lock stops Python from exiting.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as lines:
            for line in lines:
                if line.strip() and not take(line.decode(errors="replace")):
                    note(
                        "That is not it. The address starts with http://127.0.0.1, and its page may not load."
                    )

    with ThreadingHTTPServer(("127.0.0.1", 0), Return) as server:
        link = f"{start}?{urlencode({**wishes, 'port': server.server_port})}"
        print(f"Sign in at {link}", file=sys.stderr)
        note("If the browser is on another machine, paste here the address that it ends at.", "dim")
        for job in (server.serve_forever, take_pasted, lambda: webbrowser.open(link)):
            threading.Thread(target=job, daemon=True).start()
        try:
            return outcomes.get(timeout=_WAIT_SECONDS)
        except queue.Empty:
            raise unavailable("Nobody signed in within ten minutes: run the command again") from None
        finally:
            server.shutdown()
