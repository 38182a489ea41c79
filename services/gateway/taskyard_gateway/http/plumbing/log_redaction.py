"""Redacting the output that nodes send over HTTP, where an entry may end in the middle of a secret."""

import threading
from collections import OrderedDict

from taskyard._support.limits import KIB
from taskyard.redaction import guesser
from taskyard.v1.log_pb2 import LOG_KIND_STDERR, LOG_KIND_STDOUT, LogEntry
from taskyard.v1.node_service_pb2 import AppendLogsRequest

# Room for a private key that comes a line at a time.
TAIL_SIZE = 8 * KIB
_MOST_STREAMS = 1000


class LogRedactor:
    """Remembers how each recent stream of output ended."""

    def __init__(self) -> None:
        # The index of the last chunk, the text before that chunk, and the text with it.
        self._tails = OrderedDict[tuple[int, int], tuple[int, str, str]]()
        self._lock = threading.Lock()  # Large requests come from threads.

    def redact(self, request: AppendLogsRequest) -> None:
        streams: dict[tuple[int, int], tuple[int, list[LogEntry]]] = {}
        for chunk in request.chunks:
            for entry in chunk.entries:
                if entry.kind in (LOG_KIND_STDOUT, LOG_KIND_STDERR):
                    stream = hash(chunk.attempt_token), int(entry.kind)
                    streams.setdefault(stream, (chunk.first_index, []))[1].append(entry)
        for stream, (index, entries) in streams.items():
            texts = [each.text for each in entries]
            pieces = guesser.pieces(texts, self._extend(stream, index, texts))
            for entry, text in zip(entries, pieces, strict=True):
                entry.text = text
        guesser.message(request)

    def _extend(self, stream: tuple[int, int], index: int, texts: list[str]) -> str:
        """Returns what came before. A chunk that is sent again gets the same."""
        with self._lock:
            last, before_last, with_last = self._tails.pop(stream, (-1, "", ""))
            before = before_last if index == last else with_last
            self._tails[stream] = index, before, (before + "".join(texts))[-TAIL_SIZE:]
            if len(self._tails) > _MOST_STREAMS:
                self._tails.popitem(last=False)
        return before
