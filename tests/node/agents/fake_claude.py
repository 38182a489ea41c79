"""Speaks Claude Code's protocol, and misbehaves as its prompt says."""

import json
import sys
import time

MIB = 1024 * 1024
resumed = any(argument.startswith("--resume=") for argument in sys.argv)


def emit(**event):
    print(json.dumps(event), flush=True)


def conclude(text, **fields):
    tokens = 1800 if resumed else 1000
    totals = {"modelUsage": {"m": {"inputTokens": tokens}}, "total_cost_usd": tokens / 1000}
    emit(**{"type": "result", "subtype": "success", "is_error": False, "result": text} | totals | fields)


def tool_result(size):
    emit(
        type="user", message={"content": [{"type": "tool_result", "tool_use_id": "1", "content": "x" * size}]}
    )


if "--resume=dead" in sys.argv:
    sys.exit("No conversation found with session ID: dead")
while (message := json.loads(sys.stdin.readline()))["type"] == "control_request":
    emit(type="control_response", response={"subtype": "error", "error": "Unsupported"})
prompt = message["message"]["content"]
emit(type="system", subtype="init", session_id="alive", model="fake", permissionMode="bypassPermissions")

if prompt == "be silent":
    while True:
        print("noise that is no sign of life", file=sys.stderr, flush=True)
        time.sleep(0.1)
elif prompt == "write long lines":
    tool_result(9 * MIB)
    for _ in range(100):
        sys.stdout.write("x" * MIB)
    sys.stdout.buffer.write(b"\nnot JSON \xff\n[1]\n")
    conclude("half a pair: \ud83d")
elif prompt == "fail as a success":
    conclude("API Error: Overloaded", is_error=True, api_error_status=529)
elif prompt == "run out of turns":
    conclude("", subtype="error_max_turns", is_error=True)
elif prompt == "leave early":
    print("Unauthorized change, rate limit", file=sys.stderr)
elif prompt == "talk nonsense":
    emit(type="assistant", message=7)
elif prompt == "ignore amendments":
    sys.stdin.readline()
    conclude("API Error: Overloaded", is_error=True, api_error_status=529)
else:
    conclude(prompt)
