"""The prompt guard: a heuristic that holds suspicious tasks for approval. The sandbox is the defence.

Every pattern starts with a literal and has only bounded repeats, so the time is linear in the text.
"""

import base64
import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from google.protobuf.struct_pb2 import Struct, Value

from taskyard._screening.guard_rules import RULES
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import TaskSpec

# Cyrillic, Greek and small-capital letters that pass for Latin ones, and typographic punctuation.
_LOOKALIKES = str.maketrans(
    "авсԁеһніјкӏморԛѕтѵԝхуαβεηικμνορτυχγᴀʙᴄᴅᴇꜰɢɡʜɪıᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ‐‒–—−‘’“”⁄∕",  # noqa: RUF001
    "abcdehhijklmopqstvwxyabenikmvoptuxyabcdefgghiijklmnoprstuvwyz-----''\"\"//",
)
_DIGITS_AS_LETTERS = str.maketrans("013457", "oieast")
# Unicode's tag characters spell ASCII that no screen shows. A flag emoji has at most seven.
_HIDDEN_TEXT = re.compile("[\U000e0020-\U000e007f]{8}")
_SPELLED_OUT = re.compile(r"(?<![a-z0-9])(?:[a-z][ .*_-]){2,}[a-z](?![a-z0-9])")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{24,}")


def inspect(text: str) -> str | None:
    """Why a person should read this text before an agent does, or None."""
    if _HIDDEN_TEXT.search(text):
        return "Text hidden in invisible Unicode characters"
    for reading in _readings(text):
        for reason, pattern in _patterns():
            if found := pattern.search(reading):
                return f"{reason}: {quoted(found[0].strip(), 60)}"
    return None


def inspect_spec(spec: TaskSpec) -> str | None:
    """Like inspect, for the prompt and every string of the payload."""
    return inspect("\n".join([spec.prompt, *_strings(spec.payload)]))


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    return [(reason, re.compile(pattern)) for reason, patterns in RULES.items() for pattern in patterns]


def _readings(text: str) -> Iterator[str]:
    """The text as a model might understand it: plainly, with disguises undone, and decoded."""
    folded = re.sub(r"\\\r?\n", " ", _folded(text))  # A shell joins such lines.
    plain = _tidy(folded)
    yield plain
    joined = _SPELLED_OUT.sub(lambda letters: letters[0][::2], folded)
    unmasked = _tidy(re.sub(r"""['"*\\]""", "", joined).translate(_DIGITS_AS_LETTERS))
    if unmasked != plain:
        yield unmasked
    runs = (base64.b64decode(run + "A" * (-len(run) % 4)).rstrip(b"\0") for run in _BASE64.findall(text))
    if decoded := b"\n".join(run for run in runs if run.isascii()):
        yield _tidy(decoded.decode().lower())


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return text.translate({ord(character): _fold(character) for character in set(text)})


def _fold(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character).casefold().translate(_LOOKALIKES)
    visible = "".join(part for part in parts if unicodedata.category(part) not in ("Mn", "Me", "Cf"))
    return visible if len(visible) <= 4 else character  # One Arabic ligature would become 18 letters.


def _tidy(text: str) -> str:
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n{}\n".format("\n".join(filter(None, lines)))


def _strings(payload: Struct) -> Iterator[str]:
    waiting = [Value(struct_value=payload)]
    while waiting:
        value = waiting.pop()
        match value.WhichOneof("kind"):
            case "string_value":
                yield value.string_value
            case "list_value":
                waiting += reversed(value.list_value.values)
            case "struct_value":
                yield from value.struct_value.fields
                waiting += value.struct_value.fields.values()
