"""Secrets that can be told by their look: vendors' tokens, private keys and the credentials in URLs.

Each finder yields spans. With `growing`, more text may follow, and a span that ends at UNSETTLED says
that nothing can be decided yet from its start on.
"""

import re
import sys
from collections.abc import Iterator
from itertools import groupby

Span = tuple[int, int]

UNSETTLED = sys.maxsize
# The longest secret that is recognised. It bounds what a stream holds back.
LONGEST = 16 * 1024

_WORD = "[A-Za-z0-9_-]"
# Prefixes, the characters that follow them, and how many of those at least.
_TOKENS = [
    ("opr_", _WORD, 24),
    ("ghp_ gho_ ghu_ ghs_ ghr_ hf_ npm_ gsk_ dop_v1_ lin_api_", "[A-Za-z0-9]", 30),
    ("github_pat_", _WORD, 30),
    ("sk_live_ sk_test_ rk_live_ rk_test_", "[A-Za-z0-9]", 16),
    ("whsec_", "[A-Za-z0-9+/=]", 24),
    ("sk- glpat- glrt- gldt-", _WORD, 20),
    ("xai- pypi-", _WORD, 50),
    ("xoxa- xoxb- xoxp- xoxr- xoxs- xapp-", _WORD, 10),
    ("AKIA ASIA", "[A-Z0-9]", 16),
    ("AIza", _WORD, 35),
    ("eyJ", "[A-Za-z0-9_.-]", 30),
]
_BODIES = {prefix: (body, least) for prefixes, body, least in _TOKENS for prefix in prefixes.split()}
# Every secret that is found here comes with one of these.
SIGNS = (*_BODIES, "bearer ", "private key", "://")
# A token starts a word. So does whatever follows an escape, as in "\nsk-", "%3Dsk-" or a colour code.
_STARTS_WORD = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[\[0-9]m)")
_PLAIN_WORDS = re.compile(r"[a-z]{1,15}(?:[-_][a-z]{1,15})+")
_PARTIAL_PREFIX = re.compile(
    "(?:{})\\Z".format("|".join({prefix[:end] for prefix in _BODIES for end in range(1, len(prefix))}))
)
_BODY_PATTERNS = {prefix: re.compile(f"{body}{{0,{LONGEST}}}") for prefix, (body, _) in _BODIES.items()}


def _landmark(prefix: str) -> str:
    return prefix[-1] if prefix[-1] in "_-J" else "I"


def _scanner(landmark: str, prefixes: list[str]) -> re.Pattern[str]:
    """Searching for one rare character and looking around it is ten times faster than an alternation."""
    halves = ((prefix, prefix.rindex(landmark) + 1) for prefix in prefixes)
    around = "|".join(f"(?<=({prefix[:at]})){prefix[at:]}" for prefix, at in halves)
    # Most underscores and dashes are in names, which the one or two characters before them rule out.
    ends = [prefix[: prefix.rindex(landmark) + 1] for prefix in prefixes]
    width = min(3, *map(len, ends))
    before = "".join(
        "[{}]".format(re.escape("".join({end[-n] for end in ends}))) for n in range(width, 0, -1)
    )
    return re.compile(f"{landmark}(?<={before})(?:{around})")


_SCANNERS = [
    (landmark, _scanner(landmark, list(prefixes)))
    for landmark, prefixes in groupby(sorted(_BODIES, key=_landmark), _landmark)
]


def tokens(text: str, growing: bool) -> Iterator[Span]:
    for landmark, scanner in _SCANNERS:
        position = 0
        while landmark in text and (found := scanner.search(text, position)):
            start, position = found.start(found.lastindex or 0), found.end()
            prefix = text[start:position]
            if _STARTS_WORD.match(text, start) and (body := _BODY_PATTERNS[prefix].match(text, position)):
                position = body.end()
                if growing and position == len(text):
                    yield start, UNSETTLED
                elif _is_token(prefix, body[0]):
                    yield start, position
    if growing:
        for start in range(max(0, len(text) - max(map(len, _BODIES))), len(text)):
            if _PARTIAL_PREFIX.match(text, start) and _STARTS_WORD.match(text, start):
                yield start, UNSETTLED


def _is_token(prefix: str, body: str) -> bool:
    if prefix == "eyJ" and body.count(".") < 2:
        return False
    return len(body) >= _BODIES[prefix][1] and not _PLAIN_WORDS.fullmatch(body)


_BEARER = re.compile(rf"earer (?<=[Bb]earer )([\w.~+/=-]{{0,{LONGEST}}})", re.ASCII)


def bearer_tokens(text: str, growing: bool) -> Iterator[Span]:
    if "earer " in text:
        for found in _BEARER.finditer(text):
            if growing and found.end() == len(text):
                yield found.start(1), UNSETTLED
            elif len(found[1]) >= 16 and any(map(str.isdigit, found[1])):
                yield found.span(1)


_KEY_LINE = r"-----{} [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----"
# Between the lines of a key there may be headers, quotes, line numbers or a log's prefixes.
_GAP = 200
_BETWEEN = rf"(?:(?!-----).){{0,{_GAP}}}?"
_KEY_BLOCK = re.compile(
    _KEY_LINE.format("BEGIN")
    + rf"(?P<body>(?:{_BETWEEN}[A-Za-z0-9+/=]{{40,{LONGEST}}}){{1,256}}+"
    + rf"|[A-Za-z0-9+/=\s\\]{{8,{_GAP}}}(?=-----))?"
    + rf"(?P<end>{_BETWEEN}{_KEY_LINE.format('END')})?",
    re.DOTALL,
)


def private_keys(text: str, growing: bool) -> Iterator[Span]:
    """The span leaves out the BEGIN line, so that a stream need not hold back every dash."""
    if "PRIVATE KEY" in text:
        for block in _KEY_BLOCK.finditer(text):
            start = text.index("-----", block.start() + 5) + 5
            if growing and not block["end"] and len(text) - block.end() < _GAP + 60:
                yield start, UNSETTLED
            elif block["body"]:
                yield start, block.end()


_AUTHORITY = re.compile(r"://([^\s/?#\"'<>\\]{1,2048})")
_REFERENCE = re.compile(r"\$\{?[A-Za-z_]\w*\}?|\$?\{\{.*|\{[\w.]*\}|<.*>|%\(?\w*\)?s|\*+|\.{3}|\[REDACTED\]")


def is_placeholder(value: str) -> bool:
    """Whether this stands in for a secret: $TOKEN, {token}, <token>, *** and the like."""
    return not value or bool(_REFERENCE.fullmatch(value))


def url_credentials(text: str, growing: bool) -> Iterator[Span]:
    if "://" in text:
        for found in _AUTHORITY.finditer(text):
            start = found.start(1)
            credentials = found[1].rpartition("@")[0]
            user, colon, password = credentials.partition(":")
            if growing and found.end() == len(text):
                yield start, UNSETTLED
            elif len(user) >= 20 and user.isalnum():  # A token in the user's place.
                yield start, start + len(credentials)
            elif colon and not is_placeholder(password):
                yield start + len(user) + 1, start + len(credentials)
