"""Commit messages."""

import re
import textwrap
from collections.abc import Sequence

SUBJECT_LENGTH = 72
_BODY_LENGTH = 2000
_FALLBACK = "Apply a task's changes"
_SENTENCE_END = re.compile(r"(?<=[^.\s][.!?])(?<!e\.g\.)(?<!i\.e\.)\s+(?=[A-Z`])")
_CLAUSE = re.compile(r"[,;:] | [-\u2013\u2014] | \(| (?:so|by|because|which|and|while|when|with|instead) ")
_DANGLING = re.compile(
    r"(?:[ ,;:]+(?:a|an|the|and|or|of|to|in|on|at|for|with|by|from|that|so|as|is))*[ ,;:]*$"
)
# What agents say around a summary.
_CHATTER = re.compile(
    r"(?:(?:all )?done|perfect|great|excellent|sure|ok(?:ay)?|finished)(?:[,.!:]+| ?\u2014| -)\s*"
    r"|(?:here(?:'s| is| are)|let me|the task is|summary\b|everything (?:is|passes|works)).*"
    r"|(?:all |the )?(?:\d+ )?(?:tests?|checks?) (?:now |are |still )*pass.*",
    re.IGNORECASE,
)
_SPEAKER = re.compile(r"^I(?:['\u2019]ve| have)? (?:(?:now|also|successfully|just) )*(?=\w+ed |made |wrote )")
_VERBS = """Add Adjust Bump Change Clean Convert Correct Create Delete Disable Document Enable Extend
    Extract Fix Handle Implement Improve Introduce Merge Migrate Move Refactor Remove Rename Replace Resolve
    Restore Revert Switch Update Upgrade"""
_IMPERATIVES = {f"{verb.removesuffix('e')}ed": verb for verb in _VERBS.split()} | {
    "Dropped": "Drop",
    "Made": "Make",
    "Modified": "Modify",
    "Simplified": "Simplify",
    "Wrote": "Write",
}
# Code comes first, so that stars in it stay. Those of a glob or a product open no emphasis.
_EMPHASIS = re.compile(
    r"(`[^`\n]*`)|(?<![\w/*])(\*{1,3})(?=[\w`\"'(]|--?\w|\.\w+\*\*)"
    r"((?:`[^`\n]*`|[^`*\n]){1,500})(?<![\s/])\2(?![\w*])"
)
_TRAILERS = re.compile(rb"\n\n(?:(?:[\w-]+: |\(cherry picked ).*\n(?:[ \t].*\n)*)+\Z")


def shortened(text: str, length: int) -> str:
    """Cut between words, unless the first is too long by itself."""
    if len(text) <= length:
        return text
    return (text[:length].rpartition(" ")[0] or text[: length - 1]).rstrip(" ,;:") + "…"


def describe(prompt: str, answer: str) -> str:
    """A message from an agent's summary of its work, or failing that from what it was asked."""
    prompt, answer = (re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text).strip() for text in (prompt, answer))
    summary = _prose(answer)
    if said := _first_statement(summary):
        verb, space, rest = _SPEAKER.sub("", said).partition(" ")
        verb = verb.capitalize() if verb.isalpha() and verb.islower() else verb
        sentence, body = _IMPERATIVES.get(verb, verb) + space + rest, summary
    else:
        body = said = _unemphasised(prompt.partition("\n")[0].strip())
        sentence = said if len(said) <= SUBJECT_LENGTH else _SENTENCE_END.split(said)[0]
    sentence = re.sub(r"(?<=[\w`)])[.:]$", "", " ".join(sentence.split()))
    subject = _subject(sentence)
    if subject == sentence and said in body[: len(said)] and said.startswith(body.partition("\n")[0].strip()):
        body = body.removeprefix(said)
    return "\n\n".join(filter(None, [subject or _FALLBACK, _wrapped(shortened(body.strip(), _BODY_LENGTH))]))


def squashed(description: str, messages: Sequence[str]) -> str:
    if len(messages) == 1:
        return messages[0]
    subjects = "\n".join("* " + shortened(each.strip().partition("\n")[0], 200) for each in messages[:100])
    return f"{description}\n\n{subjects}"


def with_trailers(message: bytes, trailers: Sequence[str]) -> bytes:
    """They join the trailers that it has, since git reads only the last paragraph."""
    message = (message.strip(b"\n") or _FALLBACK.encode()).rstrip() + b"\n"
    block = _TRAILERS.search(message[-8192:])
    lines = [f"{each}\n".encode() for each in trailers]
    missing = [line for line in lines if not block or line not in block[0]]
    return message + (b"" if block else b"\n") + b"".join(missing)


def _prose(markdown: str) -> str:
    """Without code blocks, headings and rules, which git would take for comments or a patch."""
    text = re.sub(r"^ *```.*?(?:^ *```[^\n]*|\Z)", "", markdown, flags=re.MULTILINE | re.DOTALL)
    text = re.sub(r"^(?:#+ .*|[-*_=]{3,}.*|\*\*[^*\n]+\*\*:? *)$", "", text, flags=re.MULTILINE)
    text = re.sub(r"\[([^\[\]\n]+)\]\([^()\n]+\)", r"\1", text)
    return re.sub(r"\n{3,}", "\n\n", _unemphasised(text)).strip()


def _unemphasised(text: str) -> str:
    return _EMPHASIS.sub(lambda found: found[1] or found[3], text)


def _first_statement(summary: str) -> str:
    for line in summary.split("\n")[:12]:
        for sentence in _SENTENCE_END.split(re.sub(r"^\s*(?:[-*•]|\d+\.) +", "", line).strip()):
            said = sentence[chatter.end() :] if (chatter := _CHATTER.match(sentence)) else sentence
            if len(said.split()) >= 3 and not said.endswith("?") and not said.startswith(("{", "[", "|")):
                return said
    return ""


def _subject(sentence: str) -> str:
    if len(sentence) <= SUBJECT_LENGTH:
        return sentence
    clauses = [found.start() for found in _CLAUSE.finditer(sentence) if 30 <= found.start() <= SUBJECT_LENGTH]
    if clauses:
        return sentence[: clauses[-1]].rstrip(",;:")
    # Scripts without spaces have no words to keep whole.
    whole = sentence[: SUBJECT_LENGTH + 1].rpartition(" ")[0]
    return _DANGLING.sub("", whole) or ("" if sentence.isascii() else sentence[:SUBJECT_LENGTH])


def _wrapped(text: str) -> str:
    wrapper = textwrap.TextWrapper(SUBJECT_LENGTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))
