"""Taskyard's side of an Agent Client Protocol connection."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp import schema
from pydantic import ValidationError

from taskyard._support.limits import MIB
from taskyard.v1.task_pb2 import Usage
from taskyard_node.agents import history
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.turn import Json, Turn, as_text
from taskyard_node.executors.acp.cost_checks import CostChecks
from taskyard_node.questions.tools import ASK, GIVE_UP, SERVER

_FILE_TOOLS = ("read", "search", "edit", "delete", "move")
# As Claude Code, OpenCode and Gemini CLI name them.
_OWN_TOOL = re.compile(
    rf"(mcp__)?{SERVER}__?({ASK}|{GIVE_UP})|({ASK}|{GIVE_UP})( \({SERVER} MCP Server\)|\(.*\))", re.DOTALL
)


def _is_the_nodes(call: schema.ToolCallUpdate) -> bool:
    return call.kind in (None, "other") and bool(_OWN_TOOL.fullmatch(call.title or ""))


class Client:
    """The library's client and its transport.

    Updates are handled as they are read, because the library would start a task for each, without limit.
    """

    def __init__(self, turn: Turn, channel: Channel, *, cautious: bool) -> None:
        self._turn, self._channel, self._cautious = turn, channel, cautious
        self._messages: list[history.Message] = []
        self._pieces: list[str] = []
        self._length = 0
        self._unlogged: dict[str, tuple[str, object]] = {}
        self.fault: Exception | None = None
        self.heard = False
        self._has_counted = False
        self.cost_checks = CostChecks(turn, self._cancel)

    def begin(self, messages: list[history.Message]) -> None:
        """Updates before this are a loaded session's replay."""
        self._messages = messages
        history.store(self._turn.run, messages)

    async def end_message(self) -> None:
        if (text := "".join(self._pieces)).strip():
            self._pieces, self._length = [], 0
            await self._turn.log_message(text)
            if sum(len(message["content"]) for message in self._messages) < 8 * MIB:
                self._messages.append({"role": "assistant", "content": text})
                history.store(self._turn.run, self._messages)

    async def send(self, message: Json) -> None:
        self._channel.send(message)

    async def receive(self) -> Json | None:
        try:
            while (message := await self._channel.receive()) and message.get("method") == "session/update":
                if self._messages:
                    await self._update(message.get("params"))
            if message and isinstance(result := message.get("result"), dict) and "stopReason" in result:
                self._charge_turn(result.get("usage"))
        except Exception as error:  # The library would only log it.
            self.fault = error
            return None
        return message

    async def close(self) -> None:
        pass

    async def request_permission(
        self, options: list[schema.PermissionOption], tool_call: schema.ToolCallUpdate, **others: Any
    ) -> schema.RequestPermissionResponse:
        allowed = not self._cautious or self._stays_in_workdir(tool_call) or _is_the_nodes(tool_call)
        if not allowed:
            await self._turn.notice(f"Refused, because no sandbox is around this agent: {tool_call.title}")
        for kind in ("allow_once", "allow_always") if allowed else ("reject_once", "reject_always"):
            for option in options:
                if option.kind == kind:
                    chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _stays_in_workdir(self, call: schema.ToolCallUpdate) -> bool:
        workdir = self._turn.run.access.cwd.resolve()
        places = [Path(os.path.realpath(workdir / place.path)) for place in call.locations or ()]
        inside = all(place.is_relative_to(workdir) for place in places)
        return inside and bool(places) and call.kind in _FILE_TOOLS

    async def _update(self, params: object) -> None:
        try:
            update = schema.SessionNotification.model_validate(params).update
        except ValidationError:
            return  # A kind that is newer than the library.
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self.heard = True
                self._pieces.append(text)
                self._length += len(text)
                if self._length > MIB:
                    await self.end_message()
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self.heard = True
                await self.end_message()
                await self._tool(update)
            case schema.UsageUpdate(cost=cost, cumulative_usage=tokens):
                total = Usage(cost_usd=cost.amount if cost and cost.currency == "USD" else 0)
                if tokens:
                    self._has_counted = True
                    total.output_tokens = tokens.output_tokens or 0
                    total.input_tokens = tokens.total_tokens - total.output_tokens
                    total.cached_input_tokens = tokens.cached_read_tokens or 0
                self._turn.charge_up_to(total)
                if total.cost_usd:
                    self.cost_checks.note_report()

    def _charge_turn(self, usage: object) -> None:
        """Gemini CLI gives its tokens only with a turn's end, where the library drops them."""
        if usage and not self._has_counted:
            with suppress(ValidationError):
                tokens = schema.Usage.model_validate(usage)
                output, cached = tokens.output_tokens or 0, tokens.cached_read_tokens or 0
                read = max(tokens.total_tokens - output, 0)
                self._turn.charge(Usage(input_tokens=read, cached_input_tokens=cached, output_tokens=output))

    async def _tool(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        """A call is announced before its input is known, so it is logged once it runs."""
        call_id = update.tool_call_id
        if isinstance(update, schema.ToolCallStart):
            self.cost_checks.note_tool(call_id, True)
            self._unlogged[call_id] = (
                as_text(update.name or update.kind or "tool"),
                update.raw_input or update.title,
            )
        if call_id in self._unlogged and update.status not in (None, "pending"):
            tool, given = self._unlogged.pop(call_id)
            await self._turn.log_tool_call(call_id, tool, update.raw_input or given)
        if update.status in ("completed", "failed"):
            self.cost_checks.note_tool(call_id, False)
            blocks = (
                each.content
                for each in update.content or ()
                if isinstance(each, schema.ContentToolCallContent)
            )
            text = "\n".join(block.text for block in blocks if isinstance(block, schema.TextContentBlock))
            await self._turn.log_tool_result(
                call_id, text or update.raw_output, failed=update.status == "failed"
            )

    def _cancel(self) -> None:
        session = {"sessionId": self._turn.run.conversation.id}
        self._channel.send({"jsonrpc": "2.0", "method": "session/cancel", "params": session})
