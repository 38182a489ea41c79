"""A program that answers each JSON line of {schema, answer} with {value}, {errors} or {unusable}."""

import itertools
import json
import math
import re
import signal
import sys
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

CPU_SECONDS = 10
_MAX_ERRORS = 10
_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*\r?\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r"[{\[]")


@lru_cache(maxsize=4)
def _validator(schema_text: str) -> Any:
    schema = json.loads(schema_text)
    kind = validator_for(schema, Draft202012Validator) if isinstance(schema, dict) else Draft202012Validator
    kind.check_schema(schema)
    return kind(schema, registry=Registry())  # An empty registry never fetches a remote $ref.


def judge(schema_text: str, answer: str | None) -> dict[str, Any]:
    try:
        validator = _validator(schema_text)
        if answer is None:
            return {}
        complaints: list[list[str]] = []
        for value in candidates(answer):
            found = itertools.islice(validator.iter_errors(value), _MAX_ERRORS)
            errors = [f"{_shorten(error.json_path)}: {_shorten(error.message)}" for error in found]
            if not errors:
                return {"value": value}
            complaints.append(errors)
        return {"errors": complaints[0] if complaints else ["it holds no valid JSON"]}
    except SchemaError as error:
        return {"unusable": _shorten(error.message)}
    except Unresolvable as error:
        return {"unusable": f"$ref {_shorten(error.ref)!r} is not in the schema, and nothing is fetched"}
    except (ValueError, RecursionError, re.error) as error:
        return {"unusable": _shorten(str(error))}


def candidates(answer: str) -> list[Any]:
    """The whole answer if it is JSON. Otherwise its fenced blocks, or failing those the objects and arrays
    in its prose; the last comes first, since an answer follows the drafts and quotations."""
    for texts in ([answer.lstrip("\ufeff")], _FENCE.findall(answer)):
        if values := [value for text in texts for value in _parsed(text)]:
            return values[::-1]
    return list(_embedded(answer))[::-1]


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _number(text: str) -> float | int:
    """A large integer stays one however it is written, so that it is refused and not rounded."""
    value = float(text)
    rounded = 2**53 <= abs(value) < math.inf and Decimal(repr(value)) != Decimal(text)
    return int(Decimal(text)) if rounded else value


_decoder = json.JSONDecoder(parse_constant=_refuse, parse_float=_number)


def _parsed(text: str) -> list[Any]:
    try:
        return [_decoder.decode(text)]
    except (ValueError, RecursionError):
        return []


class _Unnumbered(str):
    """Each JSONDecodeError works out its line and column, which is quadratic in a log of `[INFO]` lines."""

    def count(self, *_: object) -> int:
        return 0

    rfind = count


def _embedded(text: str) -> Iterator[Any]:
    text, position = _Unnumbered(text), 0
    while opening := _OPENING.search(text, position):
        try:
            value, position = _decoder.raw_decode(text, opening.start())
            yield value
        except json.JSONDecodeError as error:
            # Skip what did parse, so that a piece of a broken answer is not taken for the answer.
            position = max(error.pos, opening.end())
        except (ValueError, RecursionError):
            return


def _shorten(message: str) -> str:
    """Between words, since half of a secret would no longer be recognised."""
    if len(message) <= 300:
        return message
    return f"{message[:100].rpartition(' ')[0]} …{message[-200:].partition(' ')[2]}"


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the node has been killed, end without a word.
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process.
        question = json.loads(line)
        print(json.dumps(judge(question["schema"], question.get("answer"))), flush=True)
