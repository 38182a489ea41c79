"""Candidates side by side."""

import shutil
import sys
from collections.abc import Sequence
from itertools import zip_longest

from taskyard._support.enums import word
from taskyard.redaction import guesser
from taskyard.v1.task_pb2 import Task
from taskyard.v1.task_service_pb2 import CompareCandidatesResponse
from taskyard_cli.output import views
from taskyard_cli.output.formatting import amount, short
from taskyard_cli.output.printing import fit, one_line, plain, say, styled, table
from taskyard_common.verdicts import verdict_of

_STYLES = {"diff ": "bold", "@@": "cyan", "+": "green", "-": "red"}
_NOISE = ("index ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null")
_NARROWEST = 48
_GAP = " │ "


def rows(compared: CompareCandidatesResponse) -> list[list[str]]:
    """The first has the headings."""
    lines = [["#", "id", "executor", "verdict", "change", "time", "cost"]]
    for number, each in enumerate(compared.candidates, 1):
        mark = "*" * (each.id == compared.task.candidates.winner_id)
        who = " ".join(filter(None, [each.executor, views.model(each)]))
        facts = [views.change(each.result), views.took(each), amount(each.usage)]
        lines.append([f"{number}{mark}", short(each.id), who, _verdict(each), *facts])
    return lines


def _verdict(candidate: Task) -> str:
    if candidate.failure.code and candidate.HasField("finished_at"):
        return word(candidate.failure, "code")
    return verdict_of(candidate) or views.phase(candidate)


def print_table(compared: CompareCandidatesResponse) -> None:
    headings, *lines = rows(compared)
    table(headings, lines, "It has no candidates yet.")


def next_step(task: Task) -> str:
    name, known = short(task.id), task.candidates
    if known.winner_id:
        return f"* {views.winner(task)}."
    return f"Next: taskyard pick {name} NUMBER" if not task.HasField("finished_at") and known.task_ids else ""


def print_changes(candidates: Sequence[Task], patches: Sequence[str], most_lines: int | None) -> None:
    """In columns where the terminal is wide enough, and otherwise one after the other."""
    blocks = [
        _block(number, each, patch, most_lines)
        for number, (each, patch) in enumerate(zip(candidates, patches, strict=True), 1)
    ]
    room = shutil.get_terminal_size().columns + len(_GAP) if sys.stdout.isatty() and most_lines else 0
    across = max(1, min(len(blocks), room // (_NARROWEST + len(_GAP))))
    for first in range(0, len(blocks), across):
        print()
        for cells in zip_longest(*blocks[first : first + across], fillvalue=("", "")):
            if across == 1:
                say(*cells[0])
            else:
                width = room // across - len(_GAP)
                fitted = ((fit(plain(text).expandtabs(4), width), style) for text, style in cells)
                print(_GAP.join(styled(text, style, sys.stdout) for text, style in fitted))


def _block(number: int, candidate: Task, patch: str, most_lines: int | None) -> list[tuple[str, str]]:
    name = short(candidate.id)
    said = one_line(guesser.text(candidate.failure.message or candidate.result.summary))
    block = [(f"Candidate {number}, {name}", "bold"), *[(said, "dim")] * bool(said)]
    # Whoever reviews a patch must see that it has colour codes.
    lines = [line for line in patch.replace("\x1b", "\\x1b").split("\n")[:-1] if not line.startswith(_NOISE)]
    for line in lines[:most_lines]:
        block.append((line, next((style for start, style in _STYLES.items() if line.startswith(start)), "")))
    if most_lines and len(lines) > most_lines:
        block.append((f"… more in `taskyard diff {name}`", "dim"))
    return block
