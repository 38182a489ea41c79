"""Characters that come along when text is pasted, and that an error must name since nobody can see them."""

import unicodedata

# Unicode classes these as marks or letters, so Python calls them printable.
_BLANK = frozenset("\u034f\u115f\u1160\u2800\u3164\ufe0e\ufe0f\uffa0")


def first_invisible(text: str) -> str:
    """The first one's code point and name, such as "U+00A0 NO-BREAK SPACE", or "" if there is none."""
    for character in text:
        if character in _BLANK or not (character.isprintable() or character in "\t\n"):
            return f"U+{ord(character):04X} {unicodedata.name(character, '(a control character)')}"
    return ""


def invisible_note(text: str) -> str:
    """A clause to follow `text` in an error, or "" if all of it can be seen."""
    name = first_invisible(text)
    return f", which holds the invisible character {name}" if name else ""
