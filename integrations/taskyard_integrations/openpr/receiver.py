"""The endpoint that OpenPR's worker dispatches to."""

import json
import socket
from collections.abc import Callable
from typing import Any

import structlog
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from taskyard._support.limits import MAX_SPEC_BYTES
from taskyard._transport.channels import split_address
from taskyard.errors import failed_precondition
from taskyard.webhooks import SIGNATURE_HEADER, verify
from taskyard_integrations.bridge.http import Secret

log = structlog.get_logger()


class Receiver:
    def __init__(self, address: str, secret: Secret, accept: Callable[[dict[str, Any]], bool]) -> None:
        """`accept` gets each signed dispatch, and says whether it is for this bridge."""
        secret.read()
        self._secret, self._accept = secret, accept
        host, port = split_address(address)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise failed_precondition(
                f"Cannot listen on {address} ({error.strerror}): choose another --listen"
            ) from None

    async def serve(self) -> None:
        config = uvicorn.Config(
            self, interface="asgi3", lifespan="off", ws="none", log_config=None, log_level="error"
        )
        # uvicorn passes SIGINT and SIGTERM on once it has stopped, so the bridge still gets them.
        await uvicorn.Server(config).serve([self._socket])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, word = await self._handle(Request(scope, receive))
        except ClientDisconnect:
            return
        if status >= 400:
            log.warning("refused", cause=word)
        await JSONResponse({"status": word}, status)(scope, receive, send)

    async def _handle(self, request: Request) -> tuple[int, str]:
        if request.method != "POST":
            return (200, "ok") if request.url.path == "/healthz" else (405, "Send dispatches with POST")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_SPEC_BYTES:
                return 413, f"The dispatch is over {MAX_SPEC_BYTES:,} bytes: shorten its payload"
        if not verify(self._secret.read(), bytes(body), request.headers.get(SIGNATURE_HEADER, "")):
            return 401, "The signature is wrong: give the bridge and the webhook the same secret"
        if "X-Webhook-Event" in request.headers:  # A webhook also gets the workspace's events.
            return 200, "ignored"
        try:
            dispatch = json.loads(body)
        except (ValueError, RecursionError):
            dispatch = None
        if not (isinstance(dispatch, dict) and "task_id" in dispatch):
            return 400, "The body is not a dispatch: send a JSON object with a task_id"
        # After a 2xx OpenPR waits for ever, so a dispatch that nobody here will run must fail.
        if not self._accept(dispatch):
            return 422, "The dispatch is for another project or bot: check --openpr-project and --bot"
        return 202, "dispatched"
