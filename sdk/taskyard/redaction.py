"""Taking secrets out of text, messages and streams.

A guess by name or shape is often wrong, so it is only for what people are shown. What a program or an agent
will consume loses at most the values that are known to be secrets.
"""

import json
import re
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from json.encoder import encode_basestring
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Value

from taskyard._json_writer import JsonWriter, Write, is_map
from taskyard._screening.secret_fields import (
    NAME_ENDINGS,
    flag_values,
    is_any_key,
    is_secret_entry,
    is_secret_name,
    is_secret_number,
    named_values,
)
from taskyard._screening.secret_shapes import (
    SIGNS,
    UNSETTLED,
    Span,
    bearer_tokens,
    private_keys,
    tokens,
    url_credentials,
)

T = TypeVar("T")

REDACTED = "[REDACTED]"
# Hiding a shorter value, such as "1" or "true", would ruin the text and hide nothing.
SHORTEST_SECRET = 6
# The fields that hold a task's answer, which programs and other tasks consume.
ANSWER_FIELDS = frozenset(
    f"taskyard.v1.{name}"
    for name in (
        "Result.output",
        "Result.data",
        "Result.files_changed",
        "LineOfWork.files_changed",
        "Receipt.changed_check_files",
        "AiTask.result",
    )
)
# What marks the place where a message has shortened a text, and how much of a secret beside it is hidden.
_CUT = "…"
_SHORTEST_PIECE = 4
# Passes for a password, a bearer token or a line of a private key.
_ANY_SECRET = "a1B2" * 10
# Base64 that fills its line, and unlike a word has a capital inside.
_LAST_OF_KEY = re.compile(r"(?:(?<=\n)|(?<=\\n))(?=\S+[A-Z])(?=\S*[a-z])[A-Za-z0-9+/=]{8,}(?=\s*\Z)")
_REST_OF_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)

# Text with none of these holds no secret that can be told by its look or its name.
_LANDMARKS = (*":=_-IJ", "earer ")
# Nor does text with none of these. Past _SHORT characters, looking for them takes longer than the search.
_SIGN = re.compile("|".join(sign.lower() for sign in (*SIGNS, *NAME_ENDINGS)))
_SHORT = 160
# How much of what a stream has passed on can still matter: a field's name, or a key's BEGIN line.
_CONTEXT = 128
# Enough to tell any shape from its start.
_LOOKAHEAD = 512
_LONGEST_SIGN = max(map(len, SIGNS))
_LONGEST_REMEMBERED = 48
_MOST_REMEMBERED = 4096
_IDENTIFIER_FIELD = re.compile(r"(?:^|_)(?:ids?|sha|sha256|(?:attempt|page|resume)_token|idempotency_key)$")


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), *, guess: bool = True) -> None:
        """Without `guess` it hides only the given values."""
        self._guess = guess
        self._known = _known_forms(secrets)

    def text(self, text: str) -> str:
        spans = self._may_hold_secret(text) and self._spans(text, growing=False)
        return _blanked(text, spans, 0, len(text)) if spans else text

    def spans(self, text: str) -> list[Span]:
        """The start and end of each part that `text` would replace."""
        return self._spans(text, growing=False) if self._may_hold_secret(text) else []

    def message(self, message: Message, spare: Container[str] = ()) -> None:
        """Redact every string in the message, in place, except identifiers and the fields whose full names
        are in `spare`. Bytes stay as they are."""
        self._message(message, "", spare)

    def pieces(self, pieces: Sequence[str], before: str = "") -> Iterator[str]:
        """Each piece of one text, which began with `before`. A secret is hidden in all that hold a part.

        `before` has been redacted, and a secret at its end may go on.
        """
        is_open, before = before.endswith(REDACTED), before.replace(REDACTED, _ANY_SECRET)
        text, start = before + "".join(pieces), len(before)
        rest = [found.span()] if is_open and (found := _REST_OF_TOKEN.match(text, start)) else []
        # A key's line that is cut, or its last, is too short to pass for one.
        if any(end == UNSETTLED for _, end in private_keys(text, growing=True)) and (
            found := _LAST_OF_KEY.search(text, max(start, len(text) - _CONTEXT))
        ):
            rest.append(found.span())
        spans = deque(_without_end_line(text, *span) for span in _joined([*self.spans(text), *rest]))
        for piece in pieces:
            end = start + len(piece)
            while spans and spans[0][1] <= start:
                spans.popleft()
            yield _blanked(text, list(takewhile(lambda span: span[0] < end, spans)), start, end)  # noqa: B023
            start = end

    def stream(self) -> "RedactedStream":
        return RedactedStream(self)

    def _may_hold_secret(self, text: str) -> bool:
        for value in self._known:
            if value in text:
                return True
        if not self._guess:
            return False
        if _CUT in text:
            return True
        for landmark in _LANDMARKS:
            if landmark in text:
                return len(text) > _SHORT or _SIGN.search(text.lower()) is not None
        return False

    def _spans(self, text: str, growing: bool) -> list[Span]:
        """Where the secrets are, in order, with overlapping ones joined."""
        found = list(self._known_values(text, growing))
        if self._guess:
            found += [
                *self._known_pieces(text),
                *tokens(text, growing),
                *bearer_tokens(text, growing),
                *private_keys(text, growing),
                *url_credentials(text, growing),
                *named_values(text, growing),
                *flag_values(text, growing),
            ]
        return _joined(found)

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

    def _known_pieces(self, text: str) -> Iterator[Span]:
        """What is left of a value in a message that shortened a text, as `quoted` does, not knowing of it."""
        if _CUT not in text:
            return
        for value in self._known:
            start = -1
            while (start := text.find(value[:_SHORTEST_PIECE], start + 1)) >= 0:
                end = text.find(_CUT, start, start + len(value))
                if end >= 0 and value.startswith(text[start:end]):
                    yield start, end
            last = -1
            while (last := text.find(value[-_SHORTEST_PIECE:], last + 1)) >= 0:
                end = last + _SHORTEST_PIECE
                start = text.rfind(_CUT, max(end - len(value), 0), last) + 1
                if start and value.endswith(text[start:end]):
                    yield start, end

    def _message(self, message: Message, name: str, spare: Container[str]) -> None:
        """`name` is that of the map entry that it is in, if that is named like a secret."""
        if name and isinstance(message, Value) and is_secret_number(name, message.number_value):
            message.string_value = REDACTED
        for field, value in message.ListFields():
            if field.full_name in spare:
                continue
            match _treatment(field):
                case "string" | "secret" as kind:
                    clean = self._string(value, field.name if kind == "secret" and self._guess else name)
                    if clean is not value:
                        setattr(message, field.name, clean)
                case "strings":
                    value[:] = map(self.text, list(value))
                case "message":
                    self._message(value, name, spare)
                case "messages":
                    for item in value:
                        self._message(item, name, spare)
                case "map":
                    self._map(value, name, spare)

    def _map(self, entries: Any, outer: str, spare: Container[str]) -> None:
        for key in list(entries):
            value, clean_key = entries[key], self.text(key) if isinstance(key, str) else key
            named = self._guess and isinstance(key, str) and is_secret_name(key)
            name = key if named and (not outer or is_any_key(outer)) else outer
            if isinstance(value, Message):
                self._message(value, name, spare)
                if clean_key != key:
                    entries[clean_key].CopyFrom(value)
            else:
                entries[clean_key] = self._string(value, name) if isinstance(value, str) else value
            if clean_key != key:
                del entries[key]

    def _string(self, value: str, name: str) -> str:
        return REDACTED if name and is_secret_entry(name, value) else self.text(value)


class RedactedJson(JsonWriter):
    """Writes the JSON that a message would have after `guesser.message`, with one walk through it in place
    of two. It may redact parts of the message in place."""

    def __init__(self, spare: Container[str] = ()) -> None:
        super().__init__()
        self._spare = spare
        self._exact = JsonWriter()

    def _field(self, field: Any) -> Write:
        return self._exact._field(field) if field.full_name in self._spare else super()._field(field)

    def _map(self, field: Any) -> Write:
        by_value, exact = super()._map(field), self._exact._map(field)

        def write(entries: Any) -> str:
            if not any(map(_is_telling_key, entries)):
                return by_value(entries)
            guesser._map(entries, "", self._spare)
            return exact(entries)

        return write

    def _item(self, field: Any) -> Write:
        match _treatment(field):
            case "string" | "strings":
                return _redacted_string
            case "secret":
                return lambda value: encode_basestring(guesser._string(value, field.name))
            case _:
                return super()._item(field)


class _Remembered(dict[Any, T]):
    """What a function makes of short texts. Most of those in a list come again and again."""

    def __init__(self, work: Callable[[Any], T]) -> None:
        self._work = work

    def __missing__(self, text: Any) -> T:
        outcome = self._work(text)
        if isinstance(text, str) and len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[text] = outcome
        return outcome


_redacted_string = _Remembered(lambda text: encode_basestring(guesser.text(text))).__getitem__
# Whether a map's key holds a secret, or says that its value is one.
_is_telling_key = _Remembered(
    lambda key: isinstance(key, str) and (is_secret_name(key) or guesser.text(key) != key)
).__getitem__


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
    # Lists cut thousands of texts, and a cut between words or with no sign before it is safe.
    first = max(limit - _CONTEXT, 0)
    if text[limit].isspace() or not _SIGN.search(text[first : limit + _LONGEST_SIGN].lower()):
        return text[:limit]
    spans = guesser.spans(text[first : limit + _LOOKAHEAD])
    return text[: next((first + start for start, end in spans if start < limit - first < end), limit)]


def _forms(value: str) -> Iterator[str]:
    """A value as it is, and as JSON, a URL, a form, a terminal, Python and base64 would show it."""
    raw = value.encode(errors="surrogateescape")
    yield from (value, json.dumps(value)[1:-1], quote(raw, safe=""), value.replace("\n", "\r\n"))
    yield from (quote_plus(raw), repr(value)[1:-1], repr(f'"{value}')[2:-1])
    # Anywhere within base64, as after a user's name. The characters at its ends depend on what is beside it.
    for before, first in ((0, 0), (1, 2), (2, 3)):
        yield b64encode(bytes(before) + raw).decode()[first : (before + len(raw)) * 4 // 3]


def _known_forms(secrets: Iterable[str]) -> list[str]:
    long_enough = (value for value in map(str.strip, secrets) if len(value) >= SHORTEST_SECRET)
    return sorted({form for value in long_enough for form in _forms(value)}, key=len, reverse=True)


def stored_forms(secrets: Iterable[str]) -> list[bytes]:
    """What to look for in files, longest first."""
    return [form.encode(errors="surrogateescape") for form in _known_forms(secrets)]


def _without_end_line(text: str, start: int, end: int) -> Span:
    """That of a private key, which tells a later reader of the redacted text that the key is over."""
    line = text.rfind("-----END ", start, end) if text.endswith("-----", start, end) else -1
    return start, line if line > start else end


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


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
    if is_map(field):
        return "map"
    return "messages" if field.is_repeated else "message"


# For what people are shown, where no secret is known.
guesser: Redactor = Redactor()
