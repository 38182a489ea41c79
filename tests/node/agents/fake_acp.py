"""An ACP agent that answers a cancel as if it had finished, and tells its cost only when it has."""

import json
import os
import sys
import threading
import urllib.request


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, **fields):
    send(method="session/update", params={"sessionId": "one", "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def call_model():
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Go"}]}).encode()
    key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, key)
    urllib.request.urlopen(request).read()


first = None
for message in map(json.loads, sys.stdin):
    match message["method"]:
        case "initialize":
            send(id=message["id"], result={"protocolVersion": 1})
        case "session/new":
            send(id=message["id"], result={"sessionId": "one"})
        case "session/prompt" if first is None:
            first = message["id"]
            call_model()
            say("Halfway")
            threading.Thread(target=call_model, daemon=True).start()
        case "session/cancel":
            send(id=first, result={"stopReason": "end_turn"})
        case "session/prompt":
            say("All done")
            update("usage_update", used=1, size=100, cost={"amount": 0.001, "currency": "USD"})
            send(id=message["id"], result={"stopReason": "end_turn"})
