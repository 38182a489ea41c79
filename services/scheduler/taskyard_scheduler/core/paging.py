"""Pages of lists that are held in memory."""

import heapq
from collections.abc import Mapping
from typing import Protocol, TypeVar

from taskyard.limits import MAX_PAGE_SIZE

T = TypeVar("T")


class Paged(Protocol):
    page_size: int
    page_token: str


def page_size(request: Paged, default: int = MAX_PAGE_SIZE) -> int:
    return min(request.page_size or default, MAX_PAGE_SIZE)


def page(items: Mapping[str, T], request: Paged) -> tuple[list[T], str]:
    """The requested items in the order of their keys, and the next page's token."""
    size = page_size(request)
    keys = heapq.nsmallest(size + 1, (key for key in items if key > request.page_token))
    return [items[key] for key in keys[:size]], keys[size - 1] if len(keys) > size else ""
