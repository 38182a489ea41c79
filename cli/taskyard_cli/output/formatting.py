"""Ids, times, sizes and amounts as people read them."""

import re
import time

from google.protobuf.timestamp_pb2 import Timestamp

from taskyard._support.times import seconds
from taskyard.v1.task_pb2 import Budget, Usage


def short(task_id: str) -> str:
    return task_id[:8]


def short_node(node_id: str) -> str:
    """Only a generated id is cut. One that a person chose may differ from the next in its last letter."""
    return node_id[:8] if re.fullmatch(r"[0-9a-f-]{32,36}", node_id) else node_id


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(length: float) -> str:
    for unit, size, smaller, part in [("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)]:
        if length >= size:
            rest = int(length % size // part)
            return f"{int(length // size)}{unit}" + (f"{rest}{smaller}" if rest else "")
    return f"{max(length, 0):.0f}s" if length >= 10 or length <= 0 else f"{length:.2g}s"


def age(moment: Timestamp) -> str:
    return span(int(time.time() - seconds(moment))) if moment.seconds else ""


def when(moment: Timestamp, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """In local time; empty if unset."""
    return time.strftime(form, time.localtime(moment.seconds)) if moment.seconds else ""


def size(length: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if length < 1024:
            return f"{length:.0f} B" if unit == "B" else f"{length:.1f} {unit}"
        length /= 1024
    return f"{length:.1f} GiB"


def amount(spent: Usage | Budget) -> str:
    tokens = spent.tokens if isinstance(spent, Budget) else spent.input_tokens + spent.output_tokens
    dollars = f"${spent.cost_usd:,.{2 if spent.cost_usd >= 0.1 else 4}f}" if spent.cost_usd else ""
    return ", ".join(filter(None, [count(tokens, "token") if tokens else "", dollars]))
