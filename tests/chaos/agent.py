"""A scripted agent that speaks ACP. It needs only the standard library, so that it starts quickly.

A prompt's line `Change NAME SECONDS [HABIT...]` has it write the file changes/NAME, whose last line is its
answer. No two turns give one answer, so the branch shows whose work landed.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

RUN = os.environ["TASKYARD_RUN"]


def read(path):
    return Path(path).read_text() if Path(path).exists() else ""


def write(path, text, mode="w"):
    with Path(path).open(mode) as file:
        file.write(text)


def send(stream, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=stream, flush=True)


def ask(server, question):
    import subprocess

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([server["command"], *server["args"]], **pipes) as tools:
        call = {"name": "ask_question", "arguments": {"question": question}}
        for method, params in (("initialize", {}), ("tools/call", call)):
            send(tools.stdin, id=method, method=method, params=params)
            reply = tools.stdout.readline()
    assert "The user answered" in reply, reply
    return reply


def plan(prompt):
    name, seconds = re.search(r"Goal (\w+) (\S+)", prompt).groups()
    parts = {"a": ("asks", []), "b": ("", [f"{name}a"]), "c": ("", [])}
    subtasks = [
        {
            "name": name + part,
            "prompt": f"Change {name}{part} {seconds} {habit}",
            "executor": "agent",
            "needs": [],
            "after": after,
        }
        for part, (habit, after) in parts.items()
    ]
    return json.dumps({"subtasks": subtasks})


def review(prompt):
    """The third subtask is sent back once."""
    again = re.search(r"Review: \w+c\n", prompt) and "What the last review asked for" not in prompt
    return json.dumps({"verdict": "request_changes" if again else "approve", "comments": "Read it."})


def adapt():
    """After a rebase: keep both sides of a conflict, and give up a contested claim."""
    write("list", re.sub(r"(?m)^[<=>|]{7}.*\n", "", read("list")))
    claims = {path.name: path.read_text() for path in Path("claims").iterdir()}
    for name, claim in claims.items():
        if list(claims.values()).count(claim) > 1:
            write(f"claims/{name}", f"{name}\n")
    return "Adapted."


def change(prompt, server):
    name, seconds, *habits = re.findall(r"(?m)^Change (\w+ .*)", prompt)[-1].split()
    path = f"changes/{name}"
    write(path, f"begun in run {RUN}\n", "a")
    assert os.system("tool") == 0, "the environment is missing"
    time.sleep(float(seconds))
    if "asks" in habits and "answer-" not in read(path):
        pattern = rf"answer-{name}-\w+"
        found = re.search(pattern, prompt) or re.search(pattern, ask(server, f"What goes in {name}"))
        write(path, f"{found[0]}\n", "a")
    if "claims" in habits:
        write(f"claims/{name}", f"{name[:-1]}\n")
    if "lists" in habits and f"{name}\n" not in read("list"):
        write("list", f"{name}\n", "a")
    if "errs" in habits:
        write(f"claims/{name}", f"{name}\n" if "These checks failed" in prompt else "taken\n")
    answer = f"{name} {RUN} {os.urandom(4).hex()}"
    write(path, f"{answer}\n", "a")
    return answer


def turn(prompt, server):
    if "`subtasks` is a list" in prompt:
        return plan(prompt)
    if "`verdict`, which is" in prompt:
        return review(prompt)
    return adapt() if "has been moved onto" in prompt else change(prompt, server)


def main():
    for line in sys.stdin:
        request = json.loads(line)
        params = request["params"]
        if request["method"] == "initialize":
            result = {"protocolVersion": 1}
        elif request["method"] == "session/new":
            server, result = params["mcpServers"][0], {"sessionId": "only"}
        elif request["method"] == "session/prompt":
            content = {"type": "text", "text": turn(params["prompt"][-1]["text"], server)}
            update = {"sessionUpdate": "agent_message_chunk", "content": content}
            send(sys.stdout, method="session/update", params={"sessionId": "only", "update": update})
            result = {"stopReason": "end_turn"}
        else:
            continue
        send(sys.stdout, id=request["id"], result=result)


main()
