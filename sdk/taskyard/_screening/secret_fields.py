"""Secrets that can be told by their name: `"password": "…"`, `API_KEY=…`, `Authorization: …`.

Source code has the same forms, as in `token = next(tokens)`, so the value has to look like data too.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from taskyard._screening.secret_shapes import LONGEST, UNSETTLED, Span, is_placeholder

_PASSWORDS = ("password", "passwd", "passphrase", "secret")
NAME_ENDINGS = (*_PASSWORDS, "token", "key", "authorization", "cookie")
_HARMLESS = re.compile(
    r"(?:page|attempt|resume|continuation|cancellation|next|sync|bos|eos|pad|unk|sep|cls|mask)token$"
    r"|(?:idempotency|concurrency|public|primary|foreign|sort|partition|cache|hot|mon|tur|don|hoc)key$"
)
_SECRET_KEY = re.compile(r"(?:api|secret|private|access|auth|account|signing|encryption|master|license)key$")

_SEPARATOR = rb"""(\\?["']|)([ \t]{0,8}(?::=|=>|[:=])[ \t]{0,8})(?![:=])"""
_SCANNERS = [(word.encode(), re.compile(word.encode() + _SEPARATOR)) for word in NAME_ENDINGS]
_FLAG = re.compile(rf"""(--[\w-]{{0,40}}?(?:{"|".join(NAME_ENDINGS)}) )(\\?["']|)""", re.IGNORECASE)
# Another flag, a path, options, a file, a variable, or a name such as my-app-v2.
_NAME_OR_PATH = re.compile(
    r"[-/.~].*|[a-z_]+=[^=].*|[a-z\d_./-]+\.[a-z]{2,4}|[A-Z]+\d*(_[A-Z]+\d*)+|[a-z]+(-[a-z]+)*-v?\d{1,2}"
)
# Read backwards from the name's end.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_OPENING = re.compile(r"""(\\?["']|)((?i:bearer|basic|token|digest) {1,4})?""")
_VALUES = {
    "": re.compile(r"""[^\s"'`\\]*+"""),
    "query": re.compile(r"""[^\s"'`\\&#<>)]*+"""),
    "cookie": re.compile(r"""[^\r\n"'\\]*+"""),
    '"': re.compile(r'(?:[^"\\\r\n]++|\\.?)*+'),
    "'": re.compile(r"(?:[^'\\\r\n]++|\\.?)*+"),
    # Atomic groups, because in Python 3.11.2 `*+` keeps what a failed lookahead had consumed.
    '\\"': re.compile(r'(?>(?:[^"\\\r\n]++|\\(?!"))*)'),
    "\\'": re.compile(r"(?>(?:[^'\\\r\n]++|\\(?!'))*)"),
}
# A value is judged by its start, which keeps the time linear in text that is nothing but names.
_SAMPLE = 200
_EXPRESSION = re.compile(r"[-&*!(]*[A-Za-z_$@][\w$.:>?-]*[(\[<].*|[(\[{|>$].*|[\W_]*|-?\d{1,3}\W*")
_IDENTIFIER = re.compile(r"[&*!]?[A-Za-z_]\w*((?:\??\.|::|->)[A-Za-z_]\w*)*[!?]?([,;:)\]}]*)")
_NOT_DATA = re.compile(
    r"(?i:none|null|nil|undefined|true|false|str|string|bytes|int|bool|boolean|any|required|optional)\W*"
)
_DIGITS_AND_LETTERS = re.compile(r"\d[A-Za-z\d]*[A-Za-z]|[A-Za-z][-_]?\d")


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def is_secret_name(name: str) -> bool:
    """True of api_key and accessToken, and not of input_tokens, page_token or idempotency_key."""
    plain = _plain(name[-64:])
    return plain.endswith(NAME_ENDINGS) and not _HARMLESS.search(plain)


def is_secret_entry(name: str, value: str) -> bool:
    """Whether to hide a string that a structure holds under a secret's name."""
    return _looks_random(value, 12) and "/" not in value if is_any_key(name) else bool(value)


def is_secret_number(name: str, value: float) -> bool:
    """A PIN may be one. A count or a row's key is not."""
    return abs(value) >= 1000 and not is_any_key(name)


def named_values(text: str, growing: bool) -> Iterator[Span]:
    if ":" not in text and "=" not in text:
        return
    lowered = text.encode("ascii", "replace").lower()  # Unlike str.lower, this moves no character.
    for word, scanner in _SCANNERS:
        position = lowered.find(word)
        while position >= 0 and (found := scanner.search(lowered, position)):
            position = found.end()
            if span := _value(text, found, growing):
                yield span
                position = min(span[1], len(text))


def flag_values(text: str, growing: bool) -> Iterator[Span]:
    """`--password hunter2`. Help and prose put words there, so the value has to look random."""
    position = text.find("--")
    while position >= 0 and (found := _FLAG.search(text, position)):
        name, start = found[1].strip(), found.end()
        position = start
        if not is_secret_name(name):
            continue
        value = _read(found[2], text, start, LONGEST)
        position += len(value)
        if growing and len(value) < LONGEST and text[position : position + 2] in ("", "\\"):
            yield found.end(1), UNSETTLED
        elif (
            _looks_random(value[:_SAMPLE], 7)
            and not (_NAME_OR_PATH.fullmatch(value[:_SAMPLE]) or is_placeholder(value))
            and _is_secret_word(name.lstrip("-"), " ", value[:_SAMPLE], certain=True)
        ):
            yield start, position


def _value(text: str, found: re.Match[bytes], growing: bool) -> Span | None:
    name_end = found.start(1)
    backwards = _NAME.match(text[max(0, name_end - 64) : name_end][::-1])
    opening = _OPENING.match(text, found.end())
    if not backwards or not opening or not is_secret_name(name := backwards[0][::-1]):
        return None
    quote, start = opening[1], opening.end()
    before = text[max(0, name_end - len(name) - 1) : name_end - len(name)]
    separator = found[2].decode()
    form = quote
    if not quote and before in ("?", "&") and separator == "=":
        form = "query"
    elif not quote and _plain(name).endswith("cookie") and separator.startswith(":"):
        form = "cookie"
    value = _read(form, text, start, _SAMPLE)
    whole = len(value) < _SAMPLE
    if growing and whole and text[start + len(value) : start + len(value) + 2] in ("", "\\"):
        return found.end(), UNSETTLED
    if is_placeholder(value):
        return None
    if quote:
        secret = _is_secret_string(name, value, is_json=bool(found[1]))
    else:
        secret = _is_secret_word(name, separator, value, certain=form == "query" or bool(opening[2]))
    if not secret:
        return None
    end = start + len(value if whole else _read(form, text, start, LONGEST))
    if growing and end >= len(text) - 1 and not whole:
        return found.end(), UNSETTLED
    return start, end if quote else start + len(text[start:end].rstrip(",;)]}"))


def _read(form: str, text: str, start: int, limit: int) -> str:
    found = _VALUES[form].match(text, start, start + limit)
    return found[0] if found else ""


def _looks_random(value: str, least: int) -> bool:
    return len(value) >= least and " " not in value and bool(_DIGITS_AND_LETTERS.search(value))


def is_any_key(name: str) -> bool:
    """Most things called a key are not secrets."""
    return _plain(name).endswith("key") and not _SECRET_KEY.search(_plain(name))


def _is_secret_string(name: str, value: str, is_json: bool) -> bool:
    if value[0] in " ,)" or value.startswith(("$(", "${")):  # The quote closed a string, as in ("Token: ").
        return False
    if is_any_key(name):
        return _looks_random(value, 12)
    if is_json or _plain(name).endswith(_PASSWORDS):
        return _plain(value) != _plain(name) or not value.replace("_", "").isalpha()
    return len(value) >= 6 and " " not in value


def _is_secret_word(name: str, separator: str, value: str, certain: bool) -> bool:
    is_variable = separator == "=" and (name.isupper() or name.startswith("--"))
    # A generated password may hold brackets, but unlike a call it seldom ends with one.
    is_expression = _EXPRESSION.fullmatch(value) and not (
        is_variable and value[0] != "$" and value[-1].isalnum()
    )
    if is_expression or _NOT_DATA.fullmatch(value):
        return False
    if _plain(name).endswith("cookie"):
        return "=" in value.partition(" ")[0]
    if is_any_key(name) and not (is_variable and "_" in name):
        return _looks_random(value, 16) and "." not in value
    if certain:
        return True
    identifier = _IDENTIFIER.fullmatch(value)
    if not identifier:
        return len(value) >= 4
    if identifier[1] or identifier[2]:  # As in self.token, or f(token=token).
        if is_variable and not identifier[2]:
            return True
        names_a_secret = any(word in value.lower() for word in NAME_ENDINGS)
        return not names_a_secret and _looks_random(value, 40 if identifier[1] else 12)
    if is_variable or (separator == ": " and "-" in name) or _looks_random(value, 7):
        return True
    # A plain word, as in a properties or YAML file. In code it would most likely repeat the name.
    is_setting = separator == "=" or (separator == ": " and _plain(name).endswith(_PASSWORDS))
    return is_setting and value.isalpha() and value.islower() and len(value) > 5 and value not in name.lower()
