"""What goes into an attempt's home for its agent, with an account of it for the log."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePath
from typing import Any

from taskyard._support.limits import MIB
from taskyard.v1.guidance_service_pb2 import Guidance
from taskyard_common import front_matter
from taskyard_node.agents import files
from taskyard_node.agents.loadout.sources import File, Origin, Source, without_imports

Fields = dict[str, Any]
#: Takes a skill's, subagent's or command's name and front matter, and gives the fields to keep.
Filter = Callable[[str, Fields], Fields]

UNREADABLE = "it is no plain file of at most 8 MiB in the repository or the operator's folders"
_MOST_BYTES = 64 * MIB
_MOST_FILES = 5000
_MOST_NAMED = 30
_WHOSE = {"repository": "the repository", "project": "the project", "operator": "the operator's files"}


class Loadout:
    """Of two things with one name the first stays, so add the repository's, the project's, the operator's."""

    def __init__(self) -> None:
        self.files: dict[PurePath, File] = {}
        #: To lay under the driver's own settings.
        self.settings: Fields = {}
        self.args: list[str] = []
        #: Values that may be credentials.
        self.private: list[object] = []
        #: Those of the operator's remote MCP servers, as HOST:PORT.
        self.hosts: list[str] = []
        #: What a prompt may call with a slash.
        self.commands: set[str] = set()
        #: The one that this turn's prompt calls.
        self.called = ""
        #: The text of each of the repository's skills and commands.
        self.repositorys_texts: dict[str, str] = {}
        self._instructions: list[tuple[Origin, str]] = []
        self._loaded: dict[Origin, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._left_out: dict[tuple[Origin, str], dict[str, list[str]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._owners: dict[tuple[str, str], Origin] = {}
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes > _MOST_BYTES or len(self.files) > _MOST_FILES

    def note(self, origin: Origin, kind: str, name: str) -> None:
        self._loaded[origin][kind].append(name)

    def leave_out(self, origin: Origin, kind: str, name: str, reason: str) -> None:
        self._left_out[origin, reason][kind].append(name)

    def admit(self, origin: Origin, kind: str, name: str, refusal: str = "") -> bool:
        """Account for a thing, and say whether to load it."""
        if not refusal and (owner := self._owners.get((kind, name))):
            if owner == origin:
                return False
            refusal = f"one of that name comes from {_WHOSE[owner]}"
        if not refusal and self.is_full:
            refusal = "an agent gets at most 64 MiB in 5,000 files"
        if refusal:
            self.leave_out(origin, kind, name, refusal)
        else:
            self._owners[kind, name] = origin
            self.note(origin, kind, name)
        return not refusal

    def only(
        self, origin: Origin, name: str, fields: Fields, allowed: Collection[str], reason: str
    ) -> Fields:
        for key in sorted(fields.keys() - set(allowed)):
            self.leave_out(origin, "setting", f"{key} of {name}", reason)
        return {key: value for key, value in fields.items() if key in allowed}

    def put(self, path: PurePath, content: str | File) -> None:
        self.files[path] = File(content.encode(errors="replace")) if isinstance(content, str) else content
        self._bytes += len(self.files[path].data)

    def put_json(self, path: PurePath, table: Fields) -> None:
        self.put(path, json.dumps(table))

    def instructions(self, source: Source, path: Path, refusal: str = "", *, imports: bool = False) -> str:
        """A file's text; with `imports`, followed by the files that it imports. Empty if it is not loaded."""
        if (text := source.text(path)) is None:
            if os.path.lexists(path):
                self.leave_out(source.origin, "instructions", source.label(path), refusal or UNREADABLE)
            return ""
        if not text.strip() or not self.admit(source.origin, "instructions", source.label(path), refusal):
            return ""
        for found, imported in source.imports(path, text) if imports else ():
            outside = "it is outside the repository" if imported is None else ""
            if self.admit(source.origin, "instructions", source.label(found), outside):
                text += f"\n\n## {source.label(found)}\n\n{imported}"
                self._bytes += len(imported or "")
        return without_imports(text) if imports else text

    def instruct(self, origin: Origin, text: str) -> None:
        if text.strip():
            self._instructions.append((origin, text.strip()))

    def put_instructions(self, path: PurePath) -> None:
        """The most specific come last, as the CLIs have it."""
        ordered = sorted(self._instructions, key=lambda each: -list(_WHOSE).index(each[0]))
        if ordered:
            self.put(path, "\n\n".join(text for _, text in ordered) + "\n")

    def add_project_instructions(self, guidance: Guidance, *, imports: bool = False) -> None:
        if text := guidance.instructions:
            self.note("project", "instructions", f"{len(text):,} characters")
            self.instruct("project", without_imports(text) if imports else text)

    def add_project_skills(self, guidance: Guidance, into: PurePath) -> None:
        for skill in guidance.skills:
            if self.admit("project", "skill", skill.name):
                fields = {"name": skill.name, "description": skill.description}
                self.put(into / skill.name / "SKILL.md", front_matter.join(fields, skill.instructions))
                for file in skill.files:
                    self.put(into / skill.name / file.path, File(file.data, file.executable))

    def add_skills(
        self,
        source: Source,
        folder: Path,
        into: PurePath | None,
        refusal: str = "",
        keep: Filter | None = None,
    ) -> None:
        """With no `into`, the agent finds them where they are."""
        found: list[Path] = []
        for main in source.walk(folder, hidden=False):
            if main.name != "SKILL.md" or main.parent == folder or any(map(main.is_relative_to, found)):
                continue
            found.append(main.parent)
            name, text = main.parent.name, source.text(main)
            if not self.admit(source.origin, "skill", name, refusal or (UNREADABLE if text is None else "")):
                continue
            if source.origin == "repository":
                self.repositorys_texts[name] = text or ""
            if into is not None:
                self._copy_skill(source, main.parent, into / name)
                if keep:
                    self.put(into / name / "SKILL.md", _filtered(name, text or "", keep))

    def documents(
        self, source: Source, folder: Path, kind: str, refusal: str = "", suffix: str = ".md"
    ) -> Iterator[tuple[str, str]]:
        """The names and texts of a folder's subagents or commands that are to be loaded."""
        for path in source.walk(folder, hidden=False):
            if path.suffix == suffix:
                name, text = str(path.relative_to(folder).with_suffix("")), source.text(path)
                if self.admit(source.origin, kind, name, refusal or (UNREADABLE if text is None else "")):
                    if (source.origin, kind) == ("repository", "command"):
                        self.repositorys_texts.setdefault(name.replace("/", ":"), text or "")
                    yield name, text or ""

    def put_document(self, path: PurePath, name: str, text: str, keep: Filter) -> None:
        self.put(path, _filtered(name, text, keep))

    def loaded(self, kind: str) -> set[str]:
        return {name for its_kind, name in self._owners if its_kind == kind}

    def command_in(self, prompt: str) -> str:
        word = next(iter(prompt.split(maxsplit=1)), "")
        return word[1:] if prompt.startswith("/") and word[1:] in self.commands else ""

    def report(self) -> list[str]:
        loaded = (f"Loaded from {_WHOSE[origin]}: {_listed(kinds)}" for origin, kinds in self._loaded.items())
        left_out = (
            f"Left out from {_WHOSE[origin]}: {_listed(kinds)} ({reason})"
            for (origin, reason), kinds in self._left_out.items()
        )
        return [*loaded, *left_out]

    def write(self, home: Path, earlier: "Loadout | None" = None) -> None:
        for path in earlier.files.keys() - self.files.keys() if earlier else ():
            files.remove(home, path)
        for path, file in self.files.items():
            files.write_bytes(home, path, file.data, executable=file.executable)

    def _copy_skill(self, source: Source, folder: Path, into: PurePath) -> None:
        for path in source.walk(folder):
            name = f"{folder.name}/{path.relative_to(folder)}"
            if self.is_full:
                self.leave_out(source.origin, "file", f"{name} and the rest", "there is no more room")
                return
            if any(each[0] == "." for each in path.relative_to(folder).parts):
                self.leave_out(source.origin, "file", name, "a hidden file may be a secret or a plugin")
            elif file := source.read(path):
                self.put(into / path.relative_to(folder), file)
            else:
                self.leave_out(source.origin, "file", name, UNREADABLE)


def _filtered(name: str, text: str, keep: Filter) -> str:
    """The front matter is always written anew, so that the agent reads no field that was not seen here."""
    fields, body = front_matter.split(text)
    return front_matter.join(keep(name, fields) or {"description": name}, body)


def _listed(kinds: dict[str, list[str]]) -> str:
    parts = []
    for kind, all_names in kinds.items():
        names = [" ".join(name.split())[:100] for name in dict.fromkeys(all_names)]
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        plural = "s" if len(names) > 1 and not kind.endswith("s") else ""
        parts.append(f"{kind}{plural} {', '.join(names[:_MOST_NAMED])}{more}")
    return "; ".join(parts)
