"""Time zones by name."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from taskyard.errors import invalid, quoted


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):  # TypeError: a module of tzdata.
        raise invalid(f"Unknown time zone {quoted(name)}: use a name like Europe/Berlin") from None
