"""Pages of lists."""

import heapq
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeVar

from taskyard._support.limits import MAX_PAGE_SIZE, MAX_RESPONSE_BYTES
from taskyard.errors import TaskyardError, invalid, quoted

T = TypeVar("T")


class Paged(Protocol):
    page_size: int
    page_token: str


def page_size(request: Paged, default: int = MAX_PAGE_SIZE) -> int:
    return min(request.page_size or default, MAX_PAGE_SIZE)


def cursor(token: str) -> int | None:
    """The number in a page token, if there is a token."""
    if token and not (token.isdecimal() and len(token) < 16):
        raise unknown_token(token)
    return int(token) if token else None


def unknown_token(token: str) -> TaskyardError:
    return invalid(f"The page token {quoted(token)} is not one that this call gave: start again without it")


def count_within(sizes: Iterable[int], most_bytes: int) -> int:
    """How many of the first items fit; at least one, if there is one."""
    count = 0
    for size in sizes:
        most_bytes -= size
        if count and most_bytes < 0:
            break
        count += 1
    return count


def page(
    items: Mapping[str, T], request: Paged, bytes_of: Callable[[T], int] | None = None
) -> tuple[list[T], str]:
    """The requested items in the order of their keys, and the next page's token.
    Items that can be large need `bytes_of`, since an answer that is too long breaks the gateway's link."""
    size = page_size(request)
    keys = heapq.nsmallest(size + 1, (key for key in items if key > request.page_token))
    if bytes_of is not None:
        size = count_within((bytes_of(items[key]) for key in keys[:size]), MAX_RESPONSE_BYTES)
    return [items[key] for key in keys[:size]], keys[size - 1] if len(keys) > size else ""
