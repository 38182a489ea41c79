"""The agent's two tools, as an MCP server.

The agent starts a relay, which joins its standard streams to a socket in the attempt's temporary folder.
That needs no network, and so works alike under every isolation.
"""

import asyncio
import itertools
import json
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from taskyard import __version__
from taskyard._support.limits import KIB, MAX_CHOICES, MAX_NAME_LENGTH, MAX_QUESTION_BYTES
from taskyard_node.contract import Access, ToolServer
from taskyard_node.questions.asking import Questions
from taskyard_node.questions.hosts import HostRequests
from taskyard_node.sandbox.process import PYTHON

Json = dict[str, Any]

# Gemini CLI hides any tool that is called ask_user, as its own is.
ASK, GIVE_UP = "ask_question", "give_up"
# Not "taskyard", which is what operators call the server of `taskyard mcp`.
SERVER = "taskyard_task"
_PROTOCOLS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_MOST_CONNECTIONS = 16
_MOST_CALLS = 16
_LONGEST_LINE = 256 * KIB
# Progress keeps a client from timing the call out.
_PROGRESS_SECONDS = 10
# Given as an argument, so that the sandbox need not show a file. It joins the agent's process group, for
# Codex ends by waiting 2 s for a server's own group to go, which it keeps alive by not reaping the server.
_RELAY = """
import contextlib, os, socket, sys, threading
with contextlib.suppress(OSError):
    os.setpgid(0, os.getpgid(os.getppid()))
link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
def upload():
    while data := os.read(0, 65536):
        link.sendall(data)
    os._exit(0)
threading.Thread(target=upload, daemon=True).start()
while data := link.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


def _tool(name: str, description: str, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": [next(iter(properties))]}
    # Without these hints Codex wants an approval for each call.
    hints = {"readOnlyHint": True, "destructiveHint": False, "openWorldHint": False}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


_ASK = _tool(
    ASK,
    "Ask the user a question, and wait for the answer. It is the only way to reach them: nobody reads your "
    "messages until the task has ended. Use it for a decision that is theirs, such as before something "
    "destructive, or for a fact that you cannot find. They may take hours, so decide small things yourself. "
    "If the sandbox refuses a host that you need (its proxy answers 403), name that host here: the user can "
    "allow it.",
    question={"type": "string", "description": "One question, with all that is needed to answer it."},
    choices={
        "type": "array",
        "items": {"type": "string"},
        "description": f"Up to {MAX_CHOICES} short answers to pick from. The user may also write their own.",
    },
)
_GIVE_UP = _tool(
    GIVE_UP,
    "End the task as failed, because it cannot honestly be done as asked. This is always better than to "
    "fake a result, weaken a test or claim a success. The task is not tried again.",
    reason={"type": "string", "description": "What is in the way, and what would clear it."},
)
_ALONE = "Nobody is there to answer questions. Decide for yourself, or call give_up."


class Tools:
    """What the tools do. `on_give_up` gets the reason."""

    def __init__(self, questions: Questions, hosts: HostRequests, on_give_up: Callable[[str], None]) -> None:
        self._questions, self._hosts, self._on_give_up = questions, hosts, on_give_up
        #: The ids of the questions whose answers the agent was handed.
        self.delivered: set[str] = set()
        #: Whether the agent has asked for the list. One may ignore the server.
        self.are_known = False

    def listed(self) -> list[Json]:
        self.are_known = True
        return [_ASK, _GIVE_UP] if self._questions.allowed else [_GIVE_UP]

    async def call(self, name: object, arguments: Json) -> str:
        """The result for the model. A ValueError is its own mistake."""
        if name == GIVE_UP:
            self._on_give_up(_text(arguments, "reason"))
            return "The task ends as failed, and the user is shown your reason. End your turn now."
        if name != ASK:
            raise ValueError(f"There is no such tool: call {ASK} or {GIVE_UP}")
        question, choices = _text(arguments, "question"), _choices(arguments)
        if decided := await self._hosts.for_agent(question):
            return f"{decided}\nOnly that was put to the user. Ask anything else again."
        answer = await self._questions.ask(question, choices)
        if answer is None:
            raise ValueError(_ALONE)
        self.delivered.add(next(each.id for each in reversed(self._questions.answered) if not each.topic))
        return f"The user answered: {answer}"

    def abandon(self) -> None:
        """The agent has stopped waiting for its answer, and must not go on without it."""
        self._questions.stop_waiting()


def _text(arguments: Json, name: str) -> str:
    text = arguments.get(name)
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"Give `{name}` as a text that is not empty")
    if len(text.encode(errors="replace")) > MAX_QUESTION_BYTES:
        raise ValueError(f"`{name}` is over {MAX_QUESTION_BYTES:,} bytes: shorten it")
    return text


def _choices(arguments: Json) -> list[str]:
    choices = arguments.get("choices") or []
    if not (isinstance(choices, list) and all(isinstance(each, str) for each in choices)):
        raise ValueError("Give `choices` as a list of texts, or leave it out")
    if len(choices) > MAX_CHOICES or any(len(each) > MAX_NAME_LENGTH for each in choices):
        raise ValueError(f"Give at most {MAX_CHOICES} choices, each of up to {MAX_NAME_LENGTH} characters")
    return choices


@asynccontextmanager
async def serve(tools: Tools, access: Access) -> AsyncIterator[ToolServer]:
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= _MOST_CONNECTIONS:
            writer.close()
            return
        connections.add(task := asyncio.create_task(_Connection(tools, writer).serve(reader)))
        task.add_done_callback(connections.discard)

    # The folder is the task's, so the name is one that it cannot have taken.
    path = access.tmp / f".ask-{secrets.token_hex(4)}"
    folder = os.open(access.tmp, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # A sandbox shows the folder at a path that is short enough for a socket. The node's may not be.
        short = path if access.inside(path) == path else f"/proc/self/fd/{folder}/{path.name}"
        server = await asyncio.start_unix_server(accept, short, limit=_LONGEST_LINE)
    finally:
        os.close(folder)
    try:
        yield ToolServer(SERVER, [str(PYTHON), "-I", "-S", "-c", _RELAY, str(access.inside(path))])
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)
        with suppress(OSError):
            path.unlink()


class _Connection:
    def __init__(self, tools: Tools, writer: asyncio.StreamWriter) -> None:
        self._tools, self._writer = tools, writer
        self._calls: dict[str, asyncio.Task[None]] = {}

    async def serve(self, reader: asyncio.StreamReader) -> None:
        try:
            # The last three come of what is no JSON-RPC, or is too long.
            with suppress(OSError, ValueError, AttributeError, RecursionError):
                while line := await reader.readline():
                    self._handle(json.loads(line))
                    await self._writer.drain()
                    await asyncio.sleep(0)  # Reading a full buffer does not yield.
        finally:
            for call in self._calls.values():
                call.cancel()
            self._writer.close()

    def _handle(self, message: Json) -> None:
        id, params = message.get("id"), message.get("params") or {}
        match message.get("method"):
            case "notifications/cancelled":
                if call := self._calls.get(repr(params.get("requestId"))):
                    call.cancel()
                    self._tools.abandon()
            case method if id is None or method is None:
                pass
            case "initialize":
                wanted = params.get("protocolVersion")
                result: Json = {
                    "protocolVersion": wanted if wanted in _PROTOCOLS else _PROTOCOLS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER, "version": __version__},
                }
                self._send(id=id, result=result)
            case "ping":
                self._send(id=id, result={})
            case "tools/list":
                self._send(id=id, result={"tools": self._tools.listed()})
            case "tools/call" if len(self._calls) < _MOST_CALLS and repr(id) not in self._calls:
                self._calls[repr(id)] = call = asyncio.create_task(self._call(id, params))
                call.add_done_callback(lambda _: self._calls.pop(repr(id)))
            case "tools/call":
                self._send(id=id, error={"code": -32600, "message": "Wait for your earlier calls"})
            case _:
                self._send(id=id, error={"code": -32601, "message": "Method not found"})

    async def _call(self, id: object, params: Json) -> None:
        progress = asyncio.create_task(self._report_progress(params))
        try:
            text, failed = await self._tools.call(params.get("name"), params.get("arguments") or {}), False
        except (ValueError, AttributeError) as error:
            text, failed = str(error), True
        finally:
            progress.cancel()
        self._send(id=id, result={"content": [{"type": "text", "text": text}], "isError": failed})

    async def _report_progress(self, params: Json) -> None:
        with suppress(LookupError, TypeError):
            token = params["_meta"]["progressToken"]
            for number in itertools.count(1):
                await asyncio.sleep(_PROGRESS_SECONDS)
                self._send(
                    method="notifications/progress", params={"progressToken": token, "progress": number}
                )

    def _send(self, **message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
