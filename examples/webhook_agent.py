"""An outside agent, in the standard library alone. It takes dispatches and calls back.

    WEBHOOK_SECRET=... TASKYARD_TOKEN=... python examples/webhook_agent.py 8700

Its "work" is to fail the attempts that the payload's fail_first counts, and to complete the next.
Events that are posted to it are printed.
"""

import hashlib
import hmac
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import Request, urlopen

GATEWAY = os.environ.get("TASKYARD_HTTP_URL", "http://127.0.0.1:7421")
TOKEN = os.environ["TASKYARD_TOKEN"]
# The participant's secret and, after a comma, that of an event webhook.
SECRETS = os.environ["WEBHOOK_SECRET"].split(",")
OLDEST_SECONDS = 300


def call_back(dispatch: dict, verb: str, **body: object) -> None:
    url = f"{GATEWAY}/api/projects/{dispatch['project_id']}/ai-tasks/{dispatch['task_id']}/{verb}"
    data = json.dumps({**body, "attempt_token": dispatch["attempt_token"]}).encode()
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    for pause in (1, 2, 4, 8, 16, 32):
        try:
            return urlopen(Request(url, data, headers), timeout=30).close()
        except OSError as error:
            # 409 means that the attempt is over, so the work should stop.
            if isinstance(error, HTTPError) and error.code < 500 and error.code != 429:
                raise
        time.sleep(pause)
    raise TimeoutError(f"{GATEWAY} does not answer; the task will be dispatched again")


def work(dispatch: dict) -> None:
    call_back(dispatch, "progress", step="running tests", progress_pct=75)
    if dispatch["attempts"] <= dispatch["payload"].get("fail_first", 0):
        call_back(dispatch, "fail", error_message="3 tests failed", payload={"test_output": "FFF"})
    else:
        call_back(
            dispatch, "complete", summary="Fixed it", files_changed=["src/auth.rs"], commit_sha="abc123"
        )


def is_signed(body: bytes, signature: str) -> bool:
    digests = (hmac.new(secret.encode(), body, hashlib.sha256).hexdigest() for secret in SECRETS)
    return any(hmac.compare_digest(f"sha256={each}".encode(), signature.encode()) for each in digests)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = json.loads(body) if is_signed(body, self.headers.get("X-Webhook-Signature", "")) else None
        if message is None or message["timestamp"] < time.time() - OLDEST_SECONDS:
            return self.send_error(401)
        self.send_response(204)
        self.end_headers()
        print(json.dumps(message), flush=True)
        if "attempt_token" in message:
            threading.Thread(target=work, args=[message]).start()
        return None


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(json.dumps({"event": "listening"}), flush=True)
    server.serve_forever()
