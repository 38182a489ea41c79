"""Handing a saved conversation to the user's own CLI.

The task could write the file, and it records the sandbox's liberties, such as never to ask for approval.
So only what was said and done is taken over, and the user's own config decides the rest.
"""

import hashlib
import json
import os
import re
import subprocess
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from taskyard._support.durable import write_private
from taskyard.errors import failed_precondition

Json = dict[str, Any]

_CODEX_LINES = ("response_item", "compacted", "token_usage_record")
_CODEX_EVENTS = (
    *("task_started", "task_complete", "turn_aborted", "item_completed", "token_count"),
    *("user_message", "agent_message", "context_compacted"),
)
_CODEX_META = ("timestamp", "originator", "cli_version", "history_mode", "context_window")
_CLAUDE_LINES = ("user", "assistant", "system", "summary")
_CLAUDE_LIBERTIES = ("permissionMode", "agentSetting", "slug")
_OPENCODE_SESSION = ("id", "slug", "projectID", "directory", "version", "time", "cost", "tokens")
_OPENCODE_ID = re.compile(r'"((?:ses|msg|prt)_\w{12})\w{14}"')


def agent_of(saved: Path) -> str:
    """The program whose conversation this is; empty for any other kind of executor."""
    with saved.open("rb") as file:
        if re.match(rb'\s*\{\s*"info"\s*:', file.read(100)):
            return "opencode"
    for entry in _entries(saved):
        if entry.get("type") == "session_meta":
            return "codex"
        if "sessionId" in entry:
            return "claude"
    return ""


def hand_over(agent: str, program: str, saved: Path, folder: Path, title: str) -> list[str]:
    """Returns the arguments that open it. Done again, it keeps what the user has added since."""
    with saved.open("rb") as file:
        seed = hashlib.sha256(hashlib.file_digest(file, "sha256").digest() + os.fsencode(folder)).digest()
    try:
        return _AGENTS[agent](program, saved, folder, title, seed)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise failed_precondition(
            f"The saved conversation is damaged ({error!r:.100}): start {agent} in {folder} without it"
        ) from None


def _codex(program: str, saved: Path, folder: Path, title: str, seed: bytes) -> list[str]:
    entries = _entries(saved)
    meta = next(entry for entry in entries if entry.get("type") == "session_meta")
    old = str(uuid.UUID(meta["payload"]["id"]))
    new = old[:-12] + seed[:6].hex()
    kept = {key: meta["payload"][key] for key in _CODEX_META if key in meta["payload"]}
    meta["payload"] = kept | {"id": new, "session_id": new, "cwd": str(folder), "source": "cli"}
    said = (
        entry
        for entry in entries
        if entry.get("type") in _CODEX_LINES
        or (entry.get("type") == "event_msg" and entry["payload"].get("type") in _CODEX_EVENTS)
    )
    numbered = (
        each | {"ordinal": at} if "ordinal" in each else each for at, each in enumerate((meta, *said))
    )
    sessions = _folder("CODEX_HOME", ".codex") / "sessions"
    if not any(sessions.glob(f"*/*/*/rollout-*-{new}.jsonl*")):
        name = f"{datetime.now():%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{new}.jsonl"
        _write(sessions / name, _lines(numbered).replace(old, new))
    return ["resume", new, "--cd", str(folder)]


def _claude(program: str, saved: Path, folder: Path, title: str, seed: bytes) -> list[str]:
    new = str(uuid.UUID(bytes=seed[:16], version=4))
    said, parents = [], dict[str, str | None]()
    for entry in _entries(saved):
        if "parentUuid" in entry:
            entry["parentUuid"] = parents.get(entry["parentUuid"], entry["parentUuid"])
        if entry.get("type") in _CLAUDE_LINES or _is_amendment(entry):
            kept = {key: value for key, value in entry.items() if key not in _CLAUDE_LIBERTIES}
            said.append(kept | {"sessionId": new, "cwd": str(folder), "entrypoint": "cli"})
        elif "uuid" in entry:  # Entries form a chain, which must not break here.
            parents[entry["uuid"]] = entry.get("parentUuid")
    said.append({"type": "custom-title", "customTitle": title, "sessionId": new})
    projects = _folder("CLAUDE_CONFIG_DIR", ".claude") / "projects"
    if not any(projects.glob(f"*/{new}.jsonl")):
        _write(projects / re.sub(r"[^A-Za-z0-9]", "-", str(folder))[:200] / f"{new}.jsonl", _lines(said))
    return ["--resume", new]


def _is_amendment(entry: Json) -> bool:
    return entry.get("type") == "attachment" and entry["attachment"].get("type") == "queued_command"


def _opencode(program: str, saved: Path, folder: Path, title: str, seed: bytes) -> list[str]:
    # Its ids are unique across sessions, and start with a time that orders them.
    def fresh(found: re.Match[str]) -> str:
        return f'"{found[1]}{hashlib.sha256(seed + found[0].encode()).hexdigest()[:14]}"'

    export = json.loads(_OPENCODE_ID.sub(fresh, saved.read_text("utf-8")))
    session = {key: export["info"][key] for key in _OPENCODE_SESSION if key in export["info"]}
    if not re.fullmatch(r"ses_\w+", session["id"]):
        raise ValueError("no session id")
    with NamedTemporaryFile("w", prefix="taskyard-", suffix=".json") as file:
        json.dump({"info": session | {"title": title}, "messages": export["messages"]}, file)
        file.flush()
        done = subprocess.run(
            [program, "import", "--pure", file.name],
            cwd=folder,
            env=environment(folder),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    if done.returncode:
        raise failed_precondition(
            f"`opencode import` failed ({done.stderr.strip()[-300:]}): start opencode in {folder} without it"
        )
    return ["--session", session["id"]]


def environment(folder: Path) -> dict[str, str]:
    """OpenCode believes $PWD more than its real folder."""
    return os.environ | {"PWD": str(folder)}


_AGENTS: dict[str, Callable[[str, Path, Path, str, bytes], list[str]]] = {
    "claude": _claude,
    "codex": _codex,
    "opencode": _opencode,
}


def _entries(saved: Path) -> Iterator[Json]:
    with saved.open("rb") as file:
        for line in file:
            with suppress(ValueError, RecursionError):
                if isinstance(entry := json.loads(line), dict):
                    yield entry


def _lines(entries: Iterable[Json]) -> str:
    return "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).expanduser()


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(path, text)
