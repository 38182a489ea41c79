"""Telling when an agent's last message asks its user something, and what to say to it."""

import re
from collections.abc import Sequence

from taskyard.v1.question_pb2 import Question

# Enough for a question with its options.
_TAIL_CHARACTERS = 4000
_LAST_SENTENCES = 3
_NOT_ITS_WORDS = re.compile(
    r'```.*?(?:```|\Z)|`[^`\n]*`|"[^"\n]*"|“[^”\n]*”|^>[^\n]*', re.DOTALL | re.MULTILINE
)
_OPTION = re.compile(r"\s*(?:[-*•]|[(*]*\w[.)]\**|\**option \w+\b\S*)\s", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_ASKS = re.compile(
    r"\?[*_)]*(?:\s|$)|[\uff1f\u061f]"
    r"|\bplease (?:confirm|clarify|specify|advise|choose|tell me|provide)\b"
    r"|\b(?:let me know|tell me) (?:which|whether|what|how you)\b"
    r"|\b(?:need|awaiting|waiting (?:for|on)) your (?:confirmation|answer|decision|approval|input)\b"
    r"|\b(?:I|we)(?: first| still| will|['\u2019]ll| would|['\u2019]d)? need "
    r"(?:to know|you to|clarification|(?:some |a bit )?more (?:information|details?|context))\b"
    r"|\b(?:I|we) (?:cannot|can['\u2019]t) (?:proceed|continue|go on) (?:without|until)\b"
    r"|\b(?:once|if|after) you (?:confirm|clarify|tell me)\b",
    re.IGNORECASE,
)
_DONE = "DONE"
_GIVE_UP = "GIVE UP:"
_UNCHANGED = "You ended on a question and changed nothing."
_OR_DONE = f"If your last message was already the finished result, reply with only {_DONE}."


def ends_on_question(message: str) -> bool:
    """Reads its last few sentences, and a list of options among them. A wrong guess costs one reminder."""
    if message.lstrip().startswith(("{", "[")) and message.rstrip().endswith(("}", "]")):
        return False
    lines = _NOT_ITS_WORDS.sub("…", message)[-_TAIL_CHARACTERS:].splitlines()
    left = _LAST_SENTENCES
    for line in filter(str.strip, reversed(lines)):
        sentences = _SENTENCE_END.split(line.strip())
        if _OPTION.match(line):
            if _ASKS.search(line):
                return True
            continue
        if _ASKS.search(" ".join(sentences[-left:])):
            return True
        if (left := left - len(sentences)) <= 0:
            break
    return False


def reminder(*, may_ask: bool, has_tools: bool) -> str:
    if not may_ask:
        way_out = "call the give_up tool" if has_tools else f"reply with {_GIVE_UP} and the reason"
        advice = (
            f"Nobody is there to answer. Decide for yourself and do the task or, if you cannot, {way_out}."
        )
    elif has_tools:
        advice = (
            "Nobody reads your messages meanwhile. If you need the answer, call the ask_question tool. "
            "If you can decide for yourself, do the task. If it cannot be done, call the give_up tool."
        )
    else:
        advice = (
            "If you can decide for yourself, do the task. "
            "If you need the answer, reply with only your question, which then goes to the user. "
            f"If it cannot be done, reply with {_GIVE_UP} and the reason."
        )
    return f"{_UNCHANGED} {advice} {_OR_DONE}"


def stands_by_it(reply: str) -> bool:
    """Whether the reply to a reminder says that the message before it was the result."""
    return reply.strip(" \n.!*`").upper() == _DONE


def reason_to_give_up(reply: str) -> str:
    """That in the reply of a reminded model which has no tools, if it gives one."""
    text = reply.strip()
    return text.removeprefix(_GIVE_UP).strip() if text.startswith(_GIVE_UP) else ""


def answers(questions: Sequence[Question]) -> str:
    pairs = (f"Question: {each.text}\nAnswer: {each.answer.text}" for each in questions)
    return "\n\n".join(["## The user's answers", *pairs]) if questions else ""
