"""The tokens of one model call, read from the provider's answer as it passes."""

import json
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


class Tally:
    def __init__(self) -> None:
        self._start = self._end = b""

    def add(self, piece: bytes) -> None:
        self._start += piece[: _KEPT_BYTES - len(self._start)]
        self._end = (self._end + piece)[-_KEPT_BYTES:]

    def usage(self) -> Usage:
        """A stream repeats its counts as they grow, so the greatest of each holds."""
        counts: dict[str, int] = {}

        def take(table: dict[str, object]) -> None:
            for name, count in table.items():
                if isinstance(count, int) and 0 <= count <= _MOST_TOKENS:
                    counts[name] = max(count, counts.get(name, 0))

        def greatest(names: tuple[str, ...]) -> int:
            return max(counts.get(name, 0) for name in names)

        decoder = json.JSONDecoder(object_hook=take)
        for text in (each.decode(errors="replace") for each in (self._start, self._end)):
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
