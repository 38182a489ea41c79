"""One turn over the JSON-RPC protocol of `codex app-server`."""

import asyncio
import itertools
import re
import time
from contextlib import suppress
from datetime import datetime

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_QUOTA_EXCEEDED,
    FAILURE_CODE_TRANSIENT,
    Usage,
)
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.cli import Cli
from taskyard_node.agents.failures import ConversationRefused, model_failure, seconds_in
from taskyard_node.agents.schemas import is_strict, object_schema
from taskyard_node.agents.steering import Steering
from taskyard_node.agents.task_options import asked, new_images
from taskyard_node.agents.turn import Json, Turn, as_text
from taskyard_node.contract import AttemptFailed
from taskyard_node.executors.codex.loadout import HOOKS

_CODES = {
    "unauthorized": FAILURE_CODE_CREDENTIAL_REJECTED,
    "contextWindowExceeded": FAILURE_CODE_EXECUTOR_FAILED,
    "usageLimitExceeded": FAILURE_CODE_QUOTA_EXCEEDED,
    "rateLimitExceeded": FAILURE_CODE_QUOTA_EXCEEDED,
    "apiKeySpendLimitExceeded": FAILURE_CODE_QUOTA_EXCEEDED,
    "projectSpendLimitExceeded": FAILURE_CODE_QUOTA_EXCEEDED,
    "organizationSpendLimitExceeded": FAILURE_CODE_QUOTA_EXCEEDED,
    "serverOverloaded": FAILURE_CODE_TRANSIENT,
    "internalServerError": FAILURE_CODE_TRANSIENT,
    "flexUnavailable": FAILURE_CODE_TRANSIENT,
}
# For each kind of item that is a tool: its name here, and the fields with its input and its output.
_TOOLS = {
    "commandExecution": ("shell", "command", "aggregatedOutput"),
    "fileChange": ("apply_patch", "changes", "status"),
    "mcpToolCall": ("mcp", "arguments", "result"),
    "collabAgentToolCall": ("agent", "prompt", "status"),
    "webSearch": ("web_search", "query", "action"),
}
# After a 401 Codex tries to renew its login, even with no refresh token. Sent here, it fails in a known way.
NO_TOKEN_SERVICE = "taskyard:renews-the-login"
# Another transport would not cure these.
_ACCOUNT_CODES = (FAILURE_CODE_CREDENTIAL_REJECTED, FAILURE_CODE_QUOTA_EXCEEDED)
_FIRST_RETRY = re.compile(r"Reconnecting\.\.\. (1/|\D)")
_LOGGED_DELAY = re.compile(r"retrying .*? delay=([\d.]+m?s)")
_RESET = re.compile(r"try again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", re.IGNORECASE)


class Thread:
    def __init__(self, codex: Cli, turn: Turn, channel: Channel) -> None:
        self._codex, self._turn, self._channel = codex, turn, channel
        self._conversation = turn.run.conversation
        self._ids = itertools.count(1)
        self._steering = Steering(turn, self._steer)
        self._turn_id = ""
        self._outcome: Json | None = None
        self._retries = 0
        self._may_fall_back = True
        self._started = False
        self._totals = {self._conversation.id: _count(self._conversation.usage)}

    async def open(self, api_key: str | None, profile: str) -> None:
        await self._ask(
            "initialize",
            clientInfo={"name": "taskyard", "version": "1"},
            capabilities={"experimentalApi": True},
        )
        self._channel.send({"method": "initialized"})
        if api_key:  # Sent this way, it is in neither the environment nor a file.
            await self._ask("account/login/start", type="apiKey", apiKey=api_key)
        # The only hooks that it can find are those that the node has chosen to give it.
        has_hooks = HOOKS in self._codex.loadout(self._turn.run).files
        config = {"bypass_hook_trust": True} if has_hooks else None
        if not self._conversation.id:
            # With no cwd here, Codex does not mark the repository as trusted.
            opened = await self._ask("thread/start", config=config)
            self._conversation.id = opened["thread"]["id"]
        else:
            access = self._turn.run.access
            place = {"cwd": str(access.inside(access.cwd)), "permissions": profile}
            opened = await self._ask(
                "thread/resume", threadId=self._conversation.id, excludeTurns=True, config=config, **place
            )
        self._turn.announce(self._model() or opened["model"])

    def _model(self) -> str:
        return asked(self._turn.run).model or self._codex.model_choice()[1]

    async def take_turn(self, prompt: str) -> None:
        schema = object_schema(self._turn.run)
        run = self._turn.run
        images = [{"type": "localImage", "path": str(each.path)} for each in new_images(run)]
        started = await self._ask(
            "turn/start",
            threadId=self._conversation.id,
            input=[*images, {"type": "text", "text": prompt}],
            # A resumed thread would keep those of its earlier turns.
            model=self._model() or None,
            effort=asked(run).effort or None,
            outputSchema=schema if is_strict(schema) else None,
        )
        self._turn_id = started["turn"]["id"]
        with self._steering:
            while not self._outcome:
                await self._handle(await self._channel.expect())
        if error := self._outcome.get("error"):
            raise _failure(error)
        if self._outcome["status"] != "completed":
            raise self._codex.failed(f"ended its turn as {self._outcome['status']}")

    def _steer(self, message_id: str, text: str) -> None:
        self._send(
            "turn/steer",
            threadId=self._conversation.id,
            expectedTurnId=self._turn_id,
            clientUserMessageId=message_id,
            input=[{"type": "text", "text": text}],
        )

    def _send(self, method: str, **params: object) -> int:
        self._channel.send({"id": (request := next(self._ids)), "method": method, "params": params})
        return request

    async def _ask(self, method: str, **params: object) -> Json:
        request = self._send(method, **params)
        while "method" in (event := await self._channel.expect()) or event.get("id") != request:
            await self._handle(event)
        if "error" not in event:
            return dict(event["result"])
        if method == "thread/resume":
            raise ConversationRefused
        raise model_failure(f"Codex refused {method}: {as_text(event['error']['message'])}")

    async def _handle(self, event: Json) -> None:
        method, params = event.get("method"), event.get("params") or {}
        ours = params.get("threadId") == self._conversation.id  # Subagents have threads of their own.
        if method and "id" in event:
            self._channel.send(
                {"id": event["id"], "error": {"code": -32601, "message": "Nobody is here to ask"}}
            )
        elif method == "thread/tokenUsage/updated":
            self._meter(params["threadId"], params["tokenUsage"])
        elif method in ("warning", "configWarning"):
            await self._turn.notice(params.get("message") or params["summary"])
        elif not ours:
            return
        elif method == "turn/started":
            self._started = True
        elif method in ("item/started", "item/completed"):
            await self._item(params["item"], done=method == "item/completed")
        elif method == "error" and params["willRetry"]:
            await self._retrying(params["error"])
        elif method == "turn/completed":
            self._outcome = params["turn"]

    def _meter(self, thread: str, usage: Json) -> None:
        """Totals run on across resumes, and Codex repeats them. Only their growth in this turn is new."""
        total, last = (
            Usage(
                input_tokens=each["inputTokens"],
                cached_input_tokens=each["cachedInputTokens"],
                output_tokens=each["outputTokens"],
            )
            for each in (usage["total"], usage["last"])
        )
        if self._started and _count(total) != self._totals.get(thread):
            self._retries, self._may_fall_back = 0, True
            self._turn.charge(last)
        self._totals[thread] = _count(total)

    async def _item(self, item: Json, *, done: bool) -> None:
        if item["type"] in _TOOLS:
            tool, given, output = _TOOLS[item["type"]]
            if done:
                failed = item.get("status", "completed") != "completed"
                await self._turn.log_tool_result(
                    item["id"], item.get("error") or item.get(output), failed=failed
                )
            else:
                await self._turn.log_tool_call(item["id"], item.get("tool") or tool, item.get(given))
        elif item["type"] == "agentMessage" and done:
            await self._turn.log_message(item["text"])
        elif item["type"] == "userMessage" and done:
            await self._steering.confirm(item.get("clientId") or "")

    async def _retrying(self, error: Json) -> None:
        failed = _failure(error)
        if NO_TOKEN_SERVICE in as_text(error):
            raise failed
        # Over a WebSocket Codex keeps its first retry to itself, and after its last it turns to HTTPS.
        if _FIRST_RETRY.match(error["message"]):
            self._may_fall_back = False
        if self._may_fall_back and failed.failure.code not in _ACCOUNT_CODES:
            await self._turn.notice(f"{self._codex.name} is retrying its WebSocket: {failed.failure.message}")
            return
        self._retries += 1
        delay = None
        if failed.failure.code == FAILURE_CODE_QUOTA_EXCEEDED and (delay := await self._delay()) is None:
            raise failed
        await self._codex.allow_retry(self._turn, _failure(error, delay), self._retries, delay or 0)

    async def _delay(self) -> float | None:
        """The log line comes before the event, but down another pipe."""
        for _ in range(40):
            if found := _LOGGED_DELAY.findall(self._channel.errors.text):
                self._channel.errors.text = ""
                return seconds_in(found[-1])
            await asyncio.sleep(0.05)
        return None


def _failure(error: Json, wait: float | None = None) -> AttemptFailed:
    message = as_text(error["message"])
    if details := as_text(error.get("additionalDetails")):
        message = details if message.startswith("Reconnecting") else f"{message}: {details}"
    if NO_TOKEN_SERVICE in message:
        return model_failure("Codex's access token was refused", status=401)
    kind, status = error.get("codexErrorInfo"), None
    code = _CODES.get(kind) if isinstance(kind, str) else None
    if isinstance(kind, dict):  # The kinds with details are failures of the connection.
        status = next(iter(kind.values())).get("httpStatusCode")
        code = None if status else FAILURE_CODE_TRANSIENT
    return model_failure(message, status=status, code=code, wait=wait or until_reset(message))


def until_reset(message: str) -> float | None:
    """Codex gives the time in prose: to the minute, in the local zone, and with a date unless it is today."""
    if found := _RESET.search(message):
        day = f"{found[1]} {found[2]}" if found[1] else f"{datetime.now():%b %d %Y}"
        with suppress(ValueError):
            return datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p").timestamp() + 60 - time.time()
    return None


def _count(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens
