"""Shows a task's log: a command's streams as they are, and an agent's steps in one form."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from taskyard._support.limits import MAX_INLINE_OUTPUT_BYTES
from taskyard.v1 import log_pb2 as log
from taskyard_cli.output.formatting import amount
from taskyard_cli.output.printing import cut, one_line, plain, styled

# A live view keeps this much of a prompt or a tool's output. `taskyard logs` has the rest.
_BRIEF_LINES = 6


class Transcript:
    def __init__(self, stream: TextIO, brief: bool) -> None:
        self._stream = stream
        self._brief = brief
        self._run = 1
        self._mid_line = False
        self._status_width = 0
        self._said = ""

    def add(self, entry: log.LogEntry) -> None:
        if entry.position.run > self._run:
            self._run, self._said = entry.position.run, ""
            self.line(f"--- run {self._run}", "dim")
        if self._brief and entry.kind in (log.LOG_KIND_STDOUT, log.LOG_KIND_TEXT):
            self._said = (self._said + entry.text)[-2 * MAX_INLINE_OUTPUT_BYTES :]
        match entry.kind:
            case log.LOG_KIND_STDOUT | log.LOG_KIND_STDERR:
                self._write(plain(re.sub("\r\n?", "\n", entry.text)))  # A progress bar's states.
            case log.LOG_KIND_TOOL_CALL:
                self._block("* ", f"{entry.tool} {entry.text}", "cyan")
            case log.LOG_KIND_TOOL_RESULT:
                self._block("  ", entry.text, "red" if entry.is_error else "dim")
            case log.LOG_KIND_PROMPT:
                self._block("> ", entry.text, "bold")
            case log.LOG_KIND_NOTICE:
                self._block("- ", entry.text, "dim")
            case log.LOG_KIND_USAGE:
                if not self._brief and (used := amount(entry.usage)):
                    self.line(f"- used {used}", "dim")
            case _:
                self.line(entry.text.rstrip("\n"))

    def has_shown(self, output: str) -> bool:
        return output.strip() in self._said

    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        self._write(styled(plain(text), style, self._stream) + "\n")

    def end_line(self) -> None:
        self._write("\n" if self._mid_line else "")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No status line is drawn while something else writes to the terminal."""
        self.end_line()
        self._mid_line = True
        try:
            yield
        finally:
            self._mid_line = False

    def status(self, text: str) -> None:
        """A last line on a terminal, which whatever comes next replaces."""
        if self._stream.isatty() and not self._mid_line:
            text = cut(one_line(text), shutil.get_terminal_size().columns - 1)
            self._write("")
            print(styled(text, "dim", self._stream), end="\r", file=self._stream, flush=True)
            self._status_width = shutil.get_terminal_size().columns - 1

    def _block(self, mark: str, text: str, style: str) -> None:
        lines = plain(text).rstrip().split("\n")
        if self._brief:
            more = [f"… {len(lines) - _BRIEF_LINES:,} more"] if len(lines) > _BRIEF_LINES else []
            lines = [cut(line[:1000], 200) for line in lines[:_BRIEF_LINES]] + more
        if text.strip():
            self.line(mark + "\n  ".join(lines), style)

    def _write(self, text: str) -> None:
        erase = f"\r{' ' * self._status_width}\r" if self._status_width else ""
        self._status_width = 0
        self._mid_line = not text.endswith("\n") if text else self._mid_line
        print(erase + text, end="", file=self._stream, flush=True)
