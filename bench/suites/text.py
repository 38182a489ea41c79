"""Redaction and the prompt guard, on ordinary text and on text made to be slow. Figures are CPU time."""

import argparse
from collections.abc import Callable, Iterator

from bench.figures import Figure, cpu_time
from bench.inputs import source_code
from taskyard._support.limits import KIB, MAX_SPEC_BYTES
from taskyard.guard import inspect
from taskyard.redaction import Redactor

SLOW_TO_REDACT = ["token=", 'key:"', "token=a(", "://", "_", "sk-", "-----BEGIN PRIVATE KEY-----", "eyJ"]
SLOW_TO_GUARD = ["curl ", "send secrets ", "`", "a ", "rm -r ", "ignore all ", "é", "cat .env ", "QUFB"]


def run(options: argparse.Namespace) -> Iterator[Figure]:
    size = MAX_SPEC_BYTES // (10 if options.quick else 1)
    redactor, code = Redactor(f"known-value-{number}" for number in range(2)), source_code(size)

    def streamed() -> None:
        stream = redactor.stream()
        for start in range(0, len(code), 64 * KIB):
            stream.feed(code[start : start + 64 * KIB])

    for text in ("done", "tests/test_api.py: 12 passed in 0.31s"):
        seconds = cpu_time(lambda text=text: [redactor.text(text) for _ in range(100_000)])
        yield Figure(f"Redact {text!r}", seconds * 10, "µs")
    yield Figure("Redact a stream of source code", len(code) / cpu_time(streamed) / 1e6, "MB/s")
    yield Figure(f"Guard {size // KIB:,} KiB of source code", cpu_time(lambda: inspect(code)), "s")
    for name, function, pieces in (
        ("Redact", redactor.text, SLOW_TO_REDACT),
        ("Guard", inspect, SLOW_TO_GUARD),
    ):
        large, small = ({piece: repeated(function, piece, n) for piece in pieces} for n in (size, size // 4))
        worst = max(large, key=large.__getitem__)
        yield Figure(f"{name} {size // KIB:,} KiB of the slowest text", large[worst], "s", note=repr(worst))
        growth = sum(large.values()) / sum(small.values())
        yield Figure(f"{name}: time for four times the text", growth, "x", at_most=6)


def repeated(function: Callable[[str], object], piece: str, size: int) -> float:
    text = piece * (size // len(piece.encode()))
    return cpu_time(lambda: function(text))
