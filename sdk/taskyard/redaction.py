"""Taking secrets out of text, messages and streams."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Value

from taskyard.secret_fields import NAME_ENDINGS, is_secret_name, named_values
from taskyard.secret_shapes import (
    SIGNS,
    UNSETTLED,
    Span,
    bearer_tokens,
    private_keys,
    tokens,
    url_credentials,
)

REDACTED = "[REDACTED]"
# Hiding a shorter value, such as "1" or "true", would ruin the text and hide nothing.
SHORTEST_SECRET = 6

# Text with none of these holds no secret that can be told by its look or its name.
_LANDMARKS = (*":=_-IJ", "earer ")
# Nor does text with none of these. Past _SHORT characters, looking for them takes longer than the search.
_SIGN = re.compile("|".join(sign.lower() for sign in (*SIGNS, *NAME_ENDINGS)))
_SHORT = 160
# How much of what a stream has passed on can still matter: a field's name, or a key's BEGIN line.
_CONTEXT = 128
# Enough to tell any shape from its start.
_LOOKAHEAD = 1024
_IDENTIFIER_FIELD = re.compile(r"(?:^|_)(?:ids?|sha|sha256|(?:attempt|page|resume)_token|idempotency_key)$")


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = {secret.strip() for secret in secrets}
        long_enough = (value for value in values if len(value) >= SHORTEST_SECRET)
        self._known = tuple({form for value in long_enough for form in _forms(value)})

    def text(self, text: str) -> str:
        spans = self._may_hold_secret(text) and self._spans(text, growing=False)
        return _blanked(text, spans, 0, len(text)) if spans else text

    def message(self, message: Message) -> None:
        """Redact every string in the message, in place, except identifiers. Bytes stay as they are."""
        self._message(message, named_secret=False)

    def stream(self) -> "RedactedStream":
        return RedactedStream(self)

    def _may_hold_secret(self, text: str) -> bool:
        for value in self._known:
            if value in text:
                return True
        for landmark in _LANDMARKS:
            if landmark in text:
                return len(text) > _SHORT or _SIGN.search(text.lower()) is not None
        return False

    def _spans(self, text: str, growing: bool) -> list[Span]:
        """Where the secrets are, in order, with overlapping ones joined."""
        found = [
            *self._known_values(text, growing),
            *tokens(text, growing),
            *bearer_tokens(text, growing),
            *private_keys(text, growing),
            *url_credentials(text, growing),
            *named_values(text, growing),
        ]
        joined: list[Span] = []
        for start, end in sorted(found):
            if joined and start < joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined

    def _known_values(self, text: str, growing: bool) -> Iterator[Span]:
        for value in self._known:
            end = 0
            while (start := text.find(value, end)) >= 0:
                end = start + len(value)
                yield start, end
            if growing:
                start = max(end, len(text) - len(value) + 1) - 1
                while (start := text.find(value[0], start + 1)) >= 0:
                    if value.startswith(text[start:]):
                        yield start, UNSETTLED
                        break

    def _message(self, message: Message, named_secret: bool) -> None:
        if named_secret and isinstance(message, Value) and message.WhichOneof("kind") == "number_value":
            message.string_value = REDACTED
        for field, value in message.ListFields():
            match _treatment(field):
                case "string" | "secret" as kind:
                    clean = self._string(value, named_secret or kind == "secret")
                    if clean is not value:
                        setattr(message, field.name, clean)
                case "strings":
                    value[:] = map(self.text, list(value))
                case "message":
                    self._message(value, named_secret)
                case "messages":
                    for item in value:
                        self._message(item, named_secret)
                case "map":
                    self._map(value, named_secret)

    def _map(self, entries: Any, named_secret: bool) -> None:
        for key in list(entries):
            value, clean_key = entries[key], self.text(key) if isinstance(key, str) else key
            secret = named_secret or (isinstance(key, str) and is_secret_name(key))
            if isinstance(value, Message):
                self._message(value, secret)
                if clean_key != key:
                    entries[clean_key].CopyFrom(value)
            else:
                entries[clean_key] = self._string(value, secret) if isinstance(value, str) else value
            if clean_key != key:
                del entries[key]

    def _string(self, value: str, named_secret: bool) -> str:
        return REDACTED if named_secret and value else self.text(value)


class RedactedStream:
    """Redacts text that arrives in pieces. It holds back only a tail that may be the start of a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._passed = ""
        self._held = ""

    def feed(self, chunk: str) -> str:
        """What can be shown now."""
        return self._release(chunk, growing=True)

    def flush(self) -> str:
        """The rest, once the text has ended."""
        return self._release("", growing=False)

    def _release(self, chunk: str, growing: bool) -> str:
        text, start = self._passed + self._held + chunk, len(self._passed)
        spans = [span for span in self._redactor._spans(text, growing) if span[1] > start]
        end = max(start, spans.pop()[0]) if spans and spans[-1][1] == UNSETTLED else len(text)
        self._passed, self._held = text[max(0, end - _CONTEXT) : end], text[end:]
        return _blanked(text, spans, start, end)


def start_of(text: str, limit: int) -> str:
    """At most so many characters, and fewer if the cut would leave a secret that no longer looks like one."""
    if len(text) <= limit:
        return text
    near = text[: limit + _LOOKAHEAD]
    spans = _GUESSER._spans(near, growing=False) if _GUESSER._may_hold_secret(near) else ()
    return text[: next((start for start, end in spans if start < limit < end), limit)]


_GUESSER = Redactor()


def _forms(value: str) -> Iterator[str]:
    """A value as it is, and as JSON, a URL, a form, a terminal and base64 would show it."""
    raw = value.encode(errors="surrogateescape")
    yield from (value, json.dumps(value)[1:-1], quote(raw, safe=""), value.replace("\n", "\r\n"))
    yield quote_plus(raw)
    yield b64encode(raw).decode()[: len(raw) * 4 // 3]  # The last character depends on what follows.


def _blanked(text: str, spans: list[Span], position: int, end: int) -> str:
    pieces = []
    for start, stop in spans:
        pieces += [text[position:start], REDACTED]
        position = stop
    return "".join([*pieces, text[position:end]])


@cache
def _treatment(field: Any) -> str:
    if field.type == FieldDescriptor.TYPE_STRING and not _IDENTIFIER_FIELD.search(field.name):
        return "strings" if field.is_repeated else "secret" if is_secret_name(field.name) else "string"
    if field.type != FieldDescriptor.TYPE_MESSAGE:
        return "none"
    if field.message_type.GetOptions().map_entry:
        return "map"
    return "messages" if field.is_repeated else "message"
