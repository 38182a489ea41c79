"""The operator's toolchain, as a shell in the repository would pick it."""

import hashlib
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from taskyard_node.environment.source.snapshot import SYMLINK, Snapshot
from taskyard_node.machine import mirrors
from taskyard_node.machine.mirrors.settings import stamp
from taskyard_node.machine.toolchains import switchers
from taskyard_node.machine.toolchains.files import LARGEST, home, text_of
from taskyard_node.machine.toolchains.pins import READERS, Pin, pins_in
from taskyard_node.machine.toolchains.shell import PROGRAMS, Shell

# What a setup that names no tools may run.
_USUAL = ("python3", "node", "ruby", "go", "cargo", "java")
# What a setup may run along with these.
_COMPANIONS = {"node": ("npm",), "python3": tuple(f"python3.{minor}" for minor in range(8, 17))}
_NODE_FILES = ("/.nvmrc", "/.node-version")
_MOST_NOTES = 5


@dataclass(frozen=True)
class Toolchain:
    #: Folders for PATH, after the project's own.
    path: tuple[str, ...] = ()
    #: It may have the rest of PATH.
    env: Mapping[str, str] = field(default_factory=dict)
    #: Changes whenever one of the tools does.
    fingerprint: str = ""
    #: For the log.
    notes: tuple[str, ...] = ()


def select(snapshot: Snapshot, tools: Sequence[str], checkout: Path | None) -> Toolchain:
    """`checkout` is the submitter's own, if it is on this machine. It blocks, and runs for every task."""
    tools, found = tools or _USUAL, mirrors.current()
    pins = list(_pins(snapshot, tools, checkout))
    shell = Shell(pins)
    shell.add_fallbacks(tools)
    files = switchers.rust(shell, pins, checkout)
    files = files if "cargo" in tools else []
    if "go" in tools:
        module = _read(snapshot, "go.work") or _read(snapshot, "go.mod")
        switchers.go(shell, module, found.env.get("GOTOOLCHAIN", ""))
    if "pnpm" in tools or "yarn" in tools:
        files += switchers.corepack(shell, _read(snapshot, "package.json"), tools)

    programs = [*tools, *(each for tool in tools for each in _COMPANIONS.get(tool, ()))]
    programs += [PROGRAMS.get(pin.tool, pin.tool) for pin in pins]
    files += [Path(path).resolve() for path in map(shell.which, dict.fromkeys(programs)) if path]
    # The program of an npm package is a stub that no upgrade changes.
    files += [each.parent.parent / "package.json" for each in files if "node_modules" in each.parts]
    if "java" in tools and (java_home := shell.env.get("JAVA_HOME") or os.environ.get("JAVA_HOME")):
        files.append(Path(java_home, "release").resolve())
    # Not the inode, which a container's files get anew at each start.
    facts = [(str(path), (stamp(str(path)) or ())[:2]) for path in files]
    return Toolchain(
        tuple(shell.first),
        shell.env | {"PATH": os.pathsep.join(dict.fromkeys(shell.path))},
        hashlib.sha256(repr((facts, shell.env, found.fingerprint)).encode()).hexdigest(),
        (*shell.notes[:_MOST_NOTES], *found.problems),
    )


def _pins(snapshot: Snapshot, tools: Sequence[str], checkout: Path | None) -> Iterator[Pin]:
    """The nearest first."""
    own = []
    for name in READERS:
        if name in snapshot.entries:
            own += pins_in(name, _read(snapshot, name))
        elif checkout and not (checkout / name).is_symlink():
            own += pins_in(name, text_of(checkout / name), str(checkout / name))
    yield from own
    if "node" in tools and not any(pin.tool == "node" for pin in own):
        # A web app in a folder of its own. All processes share one PATH, so it counts only if it is alone.
        inner = [path for path in snapshot.entries if path.endswith(_NODE_FILES) and path.count("/") == 1]
        for path in inner if len(inner) == 1 else ():
            yield from pins_in(posixpath.basename(path), _read(snapshot, path), path)
    for folder in map(str, checkout.parents if checkout else [home()]):
        for name in READERS:
            if text := text_of(f"{folder}/{name}"):
                yield from pins_in(name, text, f"{folder}/{name}")


def _read(snapshot: Snapshot, path: str) -> str:
    data = snapshot.read(path) or b""
    if data and snapshot.entries[path].mode == SYMLINK:
        data = (
            snapshot.read(posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(data))))
            or b""
        )
    return data[:LARGEST].decode("utf-8-sig", errors="replace")
