"""One turn over Claude Code's stream-json protocol."""

import math
import re
import time
import uuid
from collections.abc import Sequence

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_QUOTA_EXCEEDED,
    FAILURE_CODE_SETUP_FAILED,
    FAILURE_CODE_TRANSIENT,
    Usage,
)
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.cli import Cli
from taskyard_node.agents.failures import ConversationRefused, model_failure
from taskyard_node.agents.steering import Steering
from taskyard_node.agents.task_options import encoded, new_images
from taskyard_node.agents.turn import Json, Turn, as_text
from taskyard_node.contract import AttemptFailed
from taskyard_node.executors.claude import transcript

_CODES = {
    "authentication_failed": FAILURE_CODE_CREDENTIAL_REJECTED,
    "billing_error": FAILURE_CODE_QUOTA_EXCEEDED,
    "rate_limit": FAILURE_CODE_QUOTA_EXCEEDED,
    "server_error": FAILURE_CODE_TRANSIENT,
}
# Asking for the cost can make Claude Code call its provider, so only a cost budget asks at every call.
_SECONDS_BETWEEN_COSTS = 15
_LONGEST_ANNOUNCED_WAIT = 6 * 3600


class Session:
    def __init__(self, claude: Cli, turn: Turn, channel: Channel, mode: str, overrides: Json) -> None:
        self._claude, self._turn, self._channel, self._overrides = claude, turn, channel, overrides
        self._steering = Steering(turn, self._tell)
        self._unchecked_mode = mode
        self.last_message_id = ""
        self._call: Json = {}
        self._error = ""
        self._resets_at: float | None = None
        self._cost_asked_at = -math.inf

    async def take_turn(self, prompt: str) -> None:
        if self._turn.run.conversation.id:
            await self._resume()
        images = [
            {
                "type": "image",
                "source": {"type": "base64", "media_type": each.image_type, "data": encoded(each)},
            }
            for each in new_images(self._turn.run)
        ]
        self._tell(str(uuid.uuid4()), prompt, images)
        with self._steering:
            while True:
                event = await self._channel.expect()
                if event.get("type") != "result":
                    await self._handle(event)
                    continue
                await self._conclude(event)
                if not self._steering.unconfirmed:  # Otherwise Claude is about to start a turn for them.
                    return

    def _tell(self, message_id: str, text: str, images: Sequence[Json] = ()) -> None:
        if text.lstrip().startswith("/") and not self._claude.loadout(self._turn.run).command_in(text):
            text = (
                f"Task: {text}"  # Or Claude Code would take it for one of its own commands, such as /clear.
            )
        content = [*images, {"type": "text", "text": text}] if images else text
        self._channel.send(
            {"type": "user", "uuid": message_id, "message": {"role": "user", "content": content}}
        )

    def _ask_for_totals(self) -> None:
        request = {"subtype": "get_usage", "skip_behaviors": True}
        self._channel.send({"type": "control_request", "request_id": str(uuid.uuid4()), "request": request})

    async def _resume(self) -> None:
        """Claude Code answers no request if it cannot load the conversation."""
        self._ask_for_totals()
        while (event := await self._channel.receive()) and event.get("type") != "result":
            if event.get("type") == "control_response":
                if session := _session(event):
                    self._turn.reset_baseline(_totals(session["model_usage"], session["total_cost_usd"]))
                return
        raise ConversationRefused

    async def _handle(self, event: Json) -> None:
        kind = event.get("type"), event.get("subtype")
        match kind:
            case "system", "init":
                self._check_mode(event["permissionMode"])
                self._turn.run.conversation.id = event["session_id"]
                model = re.sub(r"\[\w+\]$", "", event["model"])  # As in "[1m]".
                self._turn.announce(model, self._overrides.get(model, model))
            case "system", "api_retry":
                await self._retrying(event)
            case "stream_event", _:
                self._meter(event["event"])
            case "control_response", _ if session := _session(event):
                self._turn.charge_up_to(_totals(session["model_usage"], session["total_cost_usd"]))
            case "rate_limit_event", _:
                limit = event["rate_limit_info"]
                self._resets_at = limit.get("resetsAt") if limit["status"] == "rejected" else None
            case "user", _ if event.get("isReplay"):
                await self._steering.confirm(event["uuid"])
            case "assistant", _ if event.get("error"):
                self._error = event["error"]  # The text is the error's, not the model's.
            case "assistant" | "user", _ if isinstance(blocks := event["message"]["content"], list):
                if not event.get("parent_tool_use_id"):  # A subagent has a transcript of its own.
                    self.last_message_id = event.get("uuid", "")
                for block in blocks:
                    await self._block(block, event["type"])

    def _check_mode(self, mode: str) -> None:
        """Under a policy it starts in another mode, is denied every write, and still reports success."""
        asked, self._unchecked_mode = self._unchecked_mode, ""  # Later the model may change the mode itself.
        if asked and mode != asked:
            raise AttemptFailed(
                FAILURE_CODE_SETUP_FAILED,
                f"Claude Code started in the permission mode {mode}, not {asked}, and would be denied its "
                "work: allow that mode in its policy, or give the executor one that is allowed, as with "
                'args = ["--permission-mode=acceptEdits", "--allowedTools=Bash"]',
            )

    async def _block(self, block: Json, role: str) -> None:
        if block["type"] == "text" and role == "assistant":
            await self._turn.log_message(block["text"])
        elif block["type"] == "tool_use":
            await self._turn.log_tool_call(block["id"], block["name"], block["input"])
        elif block["type"] == "tool_result":
            if isinstance(output := block.get("content"), list):
                output = "\n".join(part.get("text", f"[{part['type']}]") for part in output)
            await self._turn.log_tool_result(block["tool_use_id"], output, failed=bool(block.get("is_error")))

    def _meter(self, event: Json) -> None:
        if event["type"] == "message_start":
            self._call = event["message"]["usage"]
        elif event["type"] == "message_delta":
            self._call |= {name: count for name, count in event["usage"].items() if count}
        elif event["type"] == "message_stop":
            names = (
                "input_tokens",
                "cache_creation_input_tokens",
                "cache_read_input_tokens",
                "output_tokens",
            )
            self._turn.charge(_usage(*(self._call.get(name) or 0 for name in names)))
            run = self._turn.run
            if (
                run.assignment.spec.budget.cost_usd
                or run.elapsed() > self._cost_asked_at + _SECONDS_BETWEEN_COSTS
            ):
                self._cost_asked_at = run.elapsed()
                self._ask_for_totals()

    async def _retrying(self, event: Json) -> None:
        status, delay = event.get("error_status"), event["retry_delay_ms"] / 1000
        if status == 401 and event["attempt"] == 1:
            return  # It refreshes an expired token by retrying.
        message = (
            f"Claude's API answered {status} ({event['error']})" if status else "Claude's API is unreachable"
        )
        run = self._turn.run
        if status and self._claude.resumable(run) and (words := await transcript.error_behind(run, event)):
            message = f"Claude's API answered {words}"
        if delay >= _LONGEST_ANNOUNCED_WAIT:
            message += "; the wait is six hours or more"
        failure = model_failure(
            message, status=status, code=None if status else FAILURE_CODE_TRANSIENT, wait=delay
        )
        await self._claude.allow_retry(self._turn, failure, event["attempt"], delay)

    async def _conclude(self, result: Json) -> None:
        self._turn.charge_up_to(_totals(result.get("modelUsage", {}), result.get("total_cost_usd", 0)))
        if result["is_error"] or result["subtype"] != "success":
            raise self._failure(result)
        if denied := sorted({each["tool_name"] for each in result.get("permission_denials", ())}):
            self._turn.notes.append(f"Claude Code's own sandbox refused a use of {', '.join(denied)}")
            await self._turn.notice(self._turn.notes[-1])
        self._turn.answer = as_text(result.get("structured_output", result.get("result")))

    def _failure(self, result: Json) -> AttemptFailed:
        message = as_text(result.get("result") or "; ".join(result.get("errors", ())) or result["subtype"])
        if result["subtype"] != "success":
            return self._claude.failed(f"stopped: {message}")
        wait = self._resets_at - time.time() if self._resets_at else None
        return model_failure(
            message, status=result.get("api_error_status"), code=_CODES.get(self._error), wait=wait
        )


def _session(event: Json) -> Json | None:
    session: Json | None = event["response"].get("response", {}).get("session")
    return session


def _usage(fresh: int, cache_written: int, cache_read: int, output: int) -> Usage:
    return Usage(
        input_tokens=fresh + cache_written + cache_read, cached_input_tokens=cache_read, output_tokens=output
    )


def _totals(by_model: Json, cost: float) -> Usage:
    names = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens")
    total = _usage(*(sum(model.get(name, 0) for model in by_model.values()) for name in names))
    total.cost_usd = cost
    return total
