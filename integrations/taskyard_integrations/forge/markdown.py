"""Reading what people write on a forge."""

import re

_CODE_OR_COMMENT = re.compile(
    r"(^ {0,3}(`{3,}(?=[^`\n]*$)|~{3,}).*?(?:^ {0,3}\2|\Z)|(?<![`\\])`[^`\n]+`(?!`))|<!--.*?(?:-->|\Z)",
    re.MULTILINE | re.DOTALL,
)
_QUOTE = re.compile(r"^ {0,3}>.*\n?", re.MULTILINE)


def visible(body: str) -> str:
    """The text without the HTML comments that its readers were not shown."""
    return _CODE_OR_COMMENT.sub(lambda found: found[1] or "", body).strip()


def unquoted(body: str) -> str:
    return _QUOTE.sub("", visible(body)).strip()


def prose(body: str) -> str:
    """The author's own words: no quotes and no code."""
    return _CODE_OR_COMMENT.sub(" ", _QUOTE.sub("", body))
