"""Commit messages."""


def shortened(text: str, length: int) -> str:
    """Cut between words, unless the first is too long by itself."""
    if len(text) <= length:
        return text
    return (text[:length].rpartition(" ")[0] or text[: length - 1]).rstrip(" ,;:") + "…"
