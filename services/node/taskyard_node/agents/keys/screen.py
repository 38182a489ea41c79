"""What a model call may ask for: a model that the executor allows, and no way round a narrow network."""

import asyncio
import json
import re
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pydantic_core import from_json

from taskyard._support.limits import MIB
from taskyard.errors import quoted
from taskyard_common.models import allows

_MOST_UNPACKED_BYTES = 64 * MIB
# Parsing stops the node's loop. No model's context has room for so many.
_MOST_VALUES = 2_000_000
_MODEL_IN_PATH = re.compile(r"/(?:model|deployments)/([^/]+)/|/models/([^/]+):\w+$")
_FETCHING_TOOL = re.compile(r"mcp(_toolset|_?servers)?|web_fetch\w*|url_?context", re.IGNORECASE)
# Where the providers' formats keep a message's parts, and the files that those name.
_HOLDERS = {
    *("messages", "input", "contents", "content", "parts", "output", "system", "instructions", "source"),
    *("image_url", "file", "file_data", "fileData", "functionResponse", "function_response"),
}
_LINKS = {"url", "image_url", "file_url", "file_data", "fileUri", "file_uri"}
# In a message's text these quotes are escaped.
_BROWSING = b'"external_web_access":'
# OpenAI's, which open any page unless they are told not to. Anthropic's only searches.
_BROWSING_TOOL = re.compile(r"web_search(?!_\d{8}$)")
_WEB = re.compile(r"\s*https?:", re.IGNORECASE)
# In an answer of Anthropic, Bedrock, Google or OpenAI. In the model's own words these quotes are escaped.
_TOOL_CALL = re.compile(
    rb'"(tool_use|toolUse|functionCall|(function|custom_tool|local_shell)_call)"(?!: ?null)'
    rb'|"tool_calls": ?\[\s*\{'
)
_OVERLAP_BYTES = 64
# A call can overtake the announcement. That of a hook which the agent is waiting for would wait for ever.
_ANNOUNCEMENT_SECONDS = 5


class Barred(Exception):
    """Says why a call is not passed on."""


class Screen:
    """The agent's own model is allowed, whatever it makes of an alias or a default.

    If it does not say which that is, its calls show it until it `has_acted`.
    """

    def __init__(
        self,
        models: Sequence[str] = ("*",),
        is_narrow: bool = False,
        has_acted: Callable[[], bool] = lambda: True,
        announced: asyncio.Future[set[str]] | None = None,
        hold: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._announced, self._hold = announced, hold
        self._models, self._is_narrow, self._has_acted = models, is_narrow, has_acted
        # A provider is not sent the prefix by which OpenCode knows it.
        self._patterns = [*models, *(each.partition("/")[2] for each in models if "/" in each)]
        self._agents_own: set[str] = set()
        self._has_called_tool = False

    def without_browsing(self, body: bytes) -> bytes:
        """With its own sandbox off, Codex asks to open live pages even if it is set to search a cache."""
        return body.replace(_BROWSING + b"true", _BROWSING + b"false") if self._is_narrow else body

    async def admit(self, path: str, body: bytes, is_gzip: bool) -> str:
        """Returns the model's name, if the call has one."""
        if (call := _read(body, is_gzip)) is None:
            if self._is_narrow or "*" not in self._models:
                raise Barred("Taskyard cannot read this call: send one JSON object, plain or with gzip")
            return ""
        if self._is_narrow and (what := _fetch_in(call)):
            raise Barred(
                f"This task's network is narrow, so its provider may not fetch for it: leave out {what}"
            )
        named = [unquote(found[1] or found[2]) for found in _MODEL_IN_PATH.finditer(path)]
        if isinstance(in_body := call.get("model"), str):
            named.append(in_body)
        for model in named:
            if not (allows(self._patterns, model) or await self._is_agents_own(model)):
                allowed = ", ".join(dict.fromkeys([*sorted(self._agents_own), *self._models]))
                raise Barred(f"The executor's `models` do not allow {quoted(model)}: use one of {allowed}")
        if self._hold:
            await self._hold()
        return next(iter(named), "")

    async def _is_agents_own(self, model: str) -> bool:
        if self._announced is None:
            if not (self._has_called_tool or self._has_acted()):
                self._agents_own.add(model)
        elif (await asyncio.wait([self._announced], timeout=_ANNOUNCEMENT_SECONDS))[0]:
            self._agents_own |= self._announced.result()
        return model in self._agents_own

    async def watch(self, answer: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Note the model's first tool call as it passes: an agent may run it before it reports it."""
        recent = b""
        async for piece in answer:
            if not self._has_called_tool:
                recent = recent[-_OVERLAP_BYTES:] + piece
                self._has_called_tool = bool(_TOOL_CALL.search(recent))
            yield piece


def _read(body: bytes, is_gzip: bool) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError, zlib.error):
        if is_gzip:
            unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)
            body = unpacker.decompress(body, _MOST_UNPACKED_BYTES)
            if not unpacker.eof or unpacker.unused_data:
                return None
        if len(body) > _MOST_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > _MOST_VALUES:
            return None
        try:
            call = from_json(body or b"{}")  # Twice as fast as json, and each call waits for it.
        except ValueError:
            call = json.loads(body)  # It also takes half a surrogate pair, which JavaScript can send.
        return call if isinstance(call, dict) else None
    return None


def _fetch_in(call: dict[str, Any]) -> str:
    """What would have the provider connect to a host of the caller's choice."""
    if call.get("mcp_servers"):
        return "mcp_servers"
    parts: list[Any] = [call]
    for part in parts:
        if isinstance(part, list):
            parts += part
        # A tool's arguments and a search's results are only words to the provider.
        elif isinstance(part, dict) and not str(part.get("type")).endswith(("tool_use", "search_result")):
            for name, value in part.items():
                if not isinstance(value, str):
                    if name in _HOLDERS:
                        parts.append(value)
                    elif name == "tools" and (what := _fetching_tool(value)):
                        return what
                elif name in _LINKS and _WEB.match(value):
                    return f"the link {quoted(value)}, or send the file itself"
    return ""


def _fetching_tool(tools: object) -> str:
    for tool in tools if isinstance(tools, list) else [tools]:
        if not isinstance(tool, dict):
            continue
        kind = str(tool.get("type"))
        if _BROWSING_TOOL.match(kind) and tool.get("external_web_access") is not False:
            return f"the tool {quoted(kind)}, or set its external_web_access to false"
        for name in (kind, *tool):  # Google names a tool by its key.
            if _FETCHING_TOOL.fullmatch(name):
                return f"the tool {quoted(name)}"
    return ""
