"""The tokens of one model call, read from the provider's answer as it passes."""

import base64
import json
import math
import re
from contextlib import suppress

from taskyard._support.limits import KIB
from taskyard.v1.task_pb2 import Usage

# Anthropic's stream has the input's count in its first event. All other counts are near the end.
_KEPT_BYTES = 16 * KIB
# In a model's own words these quotes are escaped.
_COUNTS = re.compile(r'"usage(?:Metadata)?"\s*:\s*(?=\{)')
_CACHE_READS = ("cache_read_input_tokens", "cacheReadInputTokens")
_INPUT = ("input_tokens", "prompt_tokens", "promptTokenCount", "inputTokens")
_INPUT_APART = (*_CACHE_READS, "cache_creation_input_tokens", "cacheWriteInputTokens")
_CACHED = (*_CACHE_READS, "cached_tokens", "cachedContentTokenCount")
_OUTPUT = ("output_tokens", "completion_tokens", "candidatesTokenCount", "outputTokens")
_MOST_TOKENS = 10**8
_BYTES_PER_TOKEN = 4
_STRING = rb'": ?"((?:[^"\\]|\\.)*+)"'
_WORDS = re.compile(rb'"(?:text|content|thinking|partial_json|arguments|input)' + _STRING)
# OpenAI's Responses stream sends words so, and then repeats them under the other names.
_DELTAS = re.compile(rb'"delta' + _STRING)
_ERROR = re.compile(rb'"error": ?\{|"type": ?"error"')
# An image or a file counts for far fewer tokens than its base64 would.
_BLOB = re.compile(rb'"[\w+/=:;,.-]{1024,}+')
# Bedrock wraps each of the model's own events so.
_WRAPPED = re.compile(rb'\{"bytes": ?"((?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2})++)"')


def tokens_in(text: bytes) -> int:
    """An estimate, for a call whose provider gave no count."""
    blobs = sum(each.end() - each.start() for each in _BLOB.finditer(text))
    return math.ceil((len(text) - blobs) / _BYTES_PER_TOKEN)


def _decoded(event: bytes) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(event)
    return b""


class Tally:
    """`earlier` is the input of the attempt's last call, which the provider is likely to have cached."""

    def __init__(self, path: str, request: bytes, earlier: int) -> None:
        self._is_wrapped = path.endswith("/invoke-with-response-stream")
        self._request, self._earlier = request, earlier
        self._start = self._end = b""
        self._words = self._deltas = 0

    def add(self, piece: bytes) -> None:
        self._start += piece[: _KEPT_BYTES - len(self._start)]
        self._end = (self._end + piece)[-_KEPT_BYTES:]
        events = self._unwrapped(piece)
        self._words += sum(map(len, _WORDS.findall(events)))
        self._deltas += sum(map(len, _DELTAS.findall(events)))

    def _unwrapped(self, answer: bytes) -> bytes:
        return b"".join(map(_decoded, _WRAPPED.findall(answer))) if self._is_wrapped else answer

    def usage(self) -> Usage:
        """An answer that is cut short has few counts or none, and is paid for all the same."""
        usage, written = self._counted(), self._deltas or self._words
        if not written and _ERROR.search(self._end):  # A refusal can come in a stream, after its 200.
            return usage
        if not usage.input_tokens:
            usage.input_tokens = tokens_in(self._request)
            usage.cached_input_tokens = min(self._earlier, usage.input_tokens)
        if (
            not any(name.encode() in self._unwrapped(self._end) for name in _OUTPUT)
            or usage.output_tokens <= 1
        ):
            usage.output_tokens = max(usage.output_tokens, written // _BYTES_PER_TOKEN)
        return usage

    def _counted(self) -> Usage:
        """A stream repeats its counts as they grow, so the greatest of each holds."""
        counts: dict[str, int] = {}

        def take(table: dict[str, object]) -> None:
            for name, count in table.items():
                if isinstance(count, int) and 0 <= count <= _MOST_TOKENS:
                    counts[name] = max(count, counts.get(name, 0))

        def greatest(names: tuple[str, ...]) -> int:
            return max(counts.get(name, 0) for name in names)

        decoder = json.JSONDecoder(object_hook=take)
        for text in (self._unwrapped(each).decode(errors="replace") for each in (self._start, self._end)):
            for found in _COUNTS.finditer(text):
                with suppress(ValueError, RecursionError):
                    decoder.raw_decode(text, found.end())
        # A gateway may give Anthropic's names beside OpenAI's, whose count has the cache in it.
        apart = 0 if "prompt_tokens" in counts else sum(counts.get(name, 0) for name in _INPUT_APART)
        read = greatest(_INPUT) + apart
        return Usage(
            input_tokens=read,
            cached_input_tokens=min(greatest(_CACHED), read),
            output_tokens=greatest(_OUTPUT) + counts.get("thoughtsTokenCount", 0),
        )
