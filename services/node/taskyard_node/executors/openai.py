"""Any endpoint with OpenAI's chat API. The model has no tools, so it needs no sandbox."""

import os
import uuid
from pathlib import Path
from typing import Any

import openai
from openai.types import CompletionUsage
from pydantic import Field

from taskyard._support.limits import MIB
from taskyard._support.times import seconds
from taskyard.v1.log_pb2 import LOG_KIND_STDOUT
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_ALL_KEYS_FAILED,
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_QUOTA_EXCEEDED,
    FAILURE_CODE_TRANSIENT,
    Failure,
    Result,
    Usage,
)
from taskyard_node.agents import history
from taskyard_node.agents.chat_parts import with_attachments
from taskyard_node.agents.failures import model_failure, retry_after
from taskyard_node.agents.keys.tally import tokens_in
from taskyard_node.agents.schemas import is_strict, object_schema
from taskyard_node.agents.settings import BaseUrl, ModelConfig
from taskyard_node.agents.task_options import asked
from taskyard_node.agents.turn import Json, Turn, as_text
from taskyard_node.contract import AttemptFailed, Executor, Run, Traits

_MAX_ANSWER_CHARACTERS = 8 * MIB
_NO_KEY = "none"  # The library insists on a key, and local servers ignore it.


class Config(ModelConfig):
    reports_cost = False

    model: str = Field(min_length=1)
    base_url: BaseUrl | None = None
    api_keys: list[str] = Field(default=[])
    api_key_env: list[str] = Field(default=[])
    system: str = ""
    options: dict[str, Any] = Field(default={})


class Endpoint(Executor):
    traits = Traits(is_agent=True, starts_processes=False)

    def __init__(self, config: Config) -> None:
        self._config = config
        # The operator's usual key is for the usual provider, and never goes to an endpoint named here.
        usual = [] if config.base_url or config.api_keys else ["OPENAI_API_KEY"]
        self._variables = config.api_key_env or usual
        keys = [*config.api_keys, *(os.environ.get(name, "") for name in self._variables)]
        self._secrets = list(dict.fromkeys(filter(None, map(str.strip, keys))))
        self._keys = list(self._secrets) or ([] if self._variables else [_NO_KEY])
        self._working = 0
        self._client = openai.AsyncOpenAI(
            api_key=_NO_KEY, base_url=config.base_url, max_retries=0, timeout=None
        )

    def secrets(self) -> list[str]:
        return self._secrets

    async def turn(self, run: Run, prompt: str) -> Result:
        if fault := await self.diagnose():
            raise AttemptFailed(FAILURE_CODE_CREDENTIAL_REJECTED, fault)
        earlier = history.load(run) if run.conversation.id else []
        if run.conversation.id and not earlier:
            prompt = history.from_the_start(run, prompt)
        messages = [*earlier, {"role": "user", "content": prompt}]
        turn = Turn(run, self._config)
        await self._ask_with_any_key(turn, messages)
        history.store(run, [*messages, {"role": "assistant", "content": turn.answer}])
        run.conversation.id = run.conversation.id or str(uuid.uuid4())
        return turn.result()

    async def save_conversation(self, run: Run, into: Path) -> bool:
        return await history.save(run, into)

    async def restore_conversation(self, run: Run, saved: Path) -> None:
        await history.restore(run, saved)

    async def diagnose(self) -> str | None:
        return (
            None
            if self._keys
            else f"No API key: set {' or '.join(self._variables)} in the node's environment"
        )

    async def _ask_with_any_key(self, turn: Turn, messages: list[history.Message]) -> None:
        """Start with the key that worked last."""
        failures: dict[int, Failure] = {}
        for index in [*range(self._working, len(self._keys)), *range(self._working)]:
            try:
                await self._ask(turn, self._keys[index], messages)
            except openai.APIError as error:
                failed = _failure(error)
                if failed.failure.code == FAILURE_CODE_EXECUTOR_FAILED:
                    raise failed from error  # The request is at fault, whatever the key.
                failures[index + 1] = failed.failure
                await turn.notice(f"Key {index + 1} of {len(self._keys)} failed: {failed.failure.message}")
            else:
                self._working = index
                return
        raise _none_worked(failures)

    async def _ask(self, turn: Turn, key: str, messages: list[history.Message]) -> None:
        config, (model, effort) = self._config, asked(turn.run)
        system = [{"role": "system", "content": config.system}] if config.system else []
        request: Json = {
            "model": model or config.model,
            # The saved conversation holds only words, so the files go with each new message.
            "messages": [*system, *messages[:-1], with_attachments(messages[-1], turn.run.attachments)],
            "extra_body": config.options | ({"reasoning_effort": effort} if effort else {}),
        }
        if schema := object_schema(turn.run):
            shape = {"name": "answer", "schema": schema, "strict": is_strict(schema)}
            request["response_format"] = {"type": "json_schema", "json_schema": shape}
        completions = self._client.with_options(api_key=key).chat.completions
        pieces, length, reason, used = [], 0, "", None
        try:
            opening = completions.create(**request, stream=True, stream_options={"include_usage": True})
            async with await turn.with_watchdog(opening) as stream:
                while chunk := await turn.with_watchdog(anext(stream, None)):
                    used = chunk.usage or used
                    for choice in (chunk.choices or ())[:1]:
                        reason = choice.finish_reason or reason
                        if choice.delta and choice.delta.refusal:
                            reason = "refusal"
                        if choice.delta and (text := choice.delta.content):
                            pieces.append(text)
                            length += len(text)
                            await turn.log(LOG_KIND_STDOUT, text)
                    if length > _MAX_ANSWER_CHARACTERS:
                        raise AttemptFailed(
                            FAILURE_CODE_LIMIT_EXCEEDED, "The answer is over 8 MiB: set a token limit"
                        )
        except ValueError as error:
            raise AttemptFailed(
                FAILURE_CODE_TRANSIENT, f"The endpoint's stream is not JSON: {error}"
            ) from error
        finally:
            if used:
                turn.charge(_usage(used))
            elif pieces:
                turn.charge(_estimate(request["messages"], "".join(pieces)))
        turn.answer = as_text("".join(pieces))
        if not reason:
            raise AttemptFailed(FAILURE_CODE_TRANSIENT, "The endpoint's stream ended before the answer did")
        if reason in ("length", "content_filter", "refusal") or not turn.answer:
            message = f"The model gave no whole answer (finish reason: {reason})"
            raise AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, message, result=turn.result())


def _usage(used: CompletionUsage) -> Usage:
    cached = used.prompt_tokens_details.cached_tokens if used.prompt_tokens_details else 0
    return Usage(
        input_tokens=used.prompt_tokens, cached_input_tokens=cached or 0, output_tokens=used.completion_tokens
    )


def _estimate(messages: list[Json], answer: str) -> Usage:
    read, written = (tokens_in(as_text(each).encode()) for each in (messages, answer))
    return Usage(input_tokens=read, output_tokens=written)


def _failure(error: openai.APIError) -> AttemptFailed:
    message = as_text(error.body.get("message") if isinstance(error.body, dict) else None) or as_text(
        error.message
    )
    if not isinstance(error, openai.APIStatusError):
        return model_failure(f"{error.request.url.host}: {message}", code=FAILURE_CODE_TRANSIENT)
    status = error.status_code
    code = FAILURE_CODE_CREDENTIAL_REJECTED if status == 403 else None  # Another key may be allowed.
    return model_failure(
        f"HTTP {status}: {message}", status=status, code=code, wait=retry_after(error.response.headers)
    )


def _none_worked(failures: dict[int, Failure]) -> AttemptFailed:
    codes = {failure.code for failure in failures.values()}
    details = "; ".join(f"key {number}: {failure.message}" for number, failure in sorted(failures.items()))
    waits = [seconds(each.retry_after) for each in failures.values() if each.HasField("retry_after")]
    if FAILURE_CODE_QUOTA_EXCEEDED in codes and FAILURE_CODE_TRANSIENT not in codes:
        message = f"Every valid key is rate-limited ({details})"
        return AttemptFailed(FAILURE_CODE_QUOTA_EXCEEDED, message, retry_after=min(waits, default=None))
    if codes == {FAILURE_CODE_TRANSIENT}:
        return AttemptFailed(
            FAILURE_CODE_TRANSIENT, f"The endpoint failed ({details})", retry_after=min(waits, default=None)
        )
    return AttemptFailed(FAILURE_CODE_ALL_KEYS_FAILED, f"No key worked ({details})")


def create(name: str, config: Config, folder: Path) -> Endpoint:
    return Endpoint(config)
