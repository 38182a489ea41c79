"""Splits shell text into simple commands. It runs nothing, and takes malformed text as far as it goes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import dirname

UNKNOWN = "\0"  # Stands for an expansion whose value only a run would tell.
OPEN, CLOSE = "(", ")"  # Commands of their own, at the ends of a subshell.

_HEREDOC = re.compile(r"<<-?[ \t]*['\"]?(\w+)['\"]?([^\n]*)\n.*?^\s*\1$", re.S | re.M)
_OWN_FOLDER = re.compile(r"""\$\(dirname (-- )?"?\$(0|\{0\}|\{?BASH_SOURCE(\[0\])?\}?)"?\)|\$\{0%/\*\}""")
_SUBSTITUTION = re.compile(r"[$<]\(([^()]*)\)|`([^`]*)`")
_TOKEN = re.compile(
    r"""\#[^\n]*|(?P<redirect>\d*(?:>>|>&|<<<|[<>])|&>)|(?P<end>&&|\|\||[;&|()\n])"""
    r"""|(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()<>'"\\])+)""",
    re.S,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.S)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?[-=]([^}]*))?\}|\$(\w+)|\$\{[^}]*\}|\$[@*]")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.S)
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "export", "local", "readonly"}
_COMPARES = re.compile(r"[ef]?grep|rg|diff|cmp|jq|wc|sort|awk|\w+sum")
_LONGEST_WORD = 4096


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    stdin: str = ""
    examined: bool = False  # Its output is kept or compared, so the verdict is not its own.


def commands(text: str, script: str = "") -> Iterator[Command]:
    """`script` is the text's own path. Paths that derive from it begin with UNKNOWN and a slash."""
    text = _HEREDOC.sub(r"\2", text.replace("\\\n", " "))
    text = _OWN_FOLDER.sub(lambda _: f"{UNKNOWN}/{dirname(script) or '.'}", text)
    inner: list[str] = []

    def lift(found: re.Match[str]) -> str:
        inner.append(found[1] or found[2] or "")
        return UNKNOWN

    for _ in range(3):  # Innermost first.
        text = _SUBSTITUTION.sub(lift, text)
    variables: dict[str, str] = {}
    yield from _split(text, variables)
    for command in _split("".join(f"({each}\n)" for each in inner), variables):
        command.examined = True
        yield command


def _split(text: str, variables: dict[str, str]) -> list[Command]:
    def expand(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[3] or "", found[2] or UNKNOWN)

    done: list[Command] = []
    command, redirect, piped = Command(), "", False
    for token in _TOKEN.finditer(f"{text}\n"):
        if token["redirect"]:
            redirect = token["redirect"]
        elif raw := token["word"]:
            word = _QUOTED.sub(lambda found: found[1] or found[2] or found[3] or "", raw)
            word = _VARIABLE.sub(expand, word)[:_LONGEST_WORD]
            if redirect == "<":
                command.stdin = word
            elif redirect:
                command.examined |= redirect in (">", ">>") and not word.endswith(("/null", ".log"))
            elif not command.words and (assigned := _ASSIGNMENT.fullmatch(word)):
                variables[assigned[1]] = assigned[2]
            elif command.words or word not in _KEYWORDS:
                command.words += word.split() if raw.startswith("$") else [word]
            redirect = ""
        elif end := token["end"]:
            match command.words:
                case ["for", name, "in", first, *_]:
                    variables[name] = first
                case [program, *_]:
                    if piped and done and _COMPARES.fullmatch(program):
                        done[-1].examined = True
                    done.append(command)
            if end in (OPEN, CLOSE):
                done.append(Command([end]))
            command, redirect, piped = Command(), "", end == "|"
    return done
