"""One folder's set-up, and the shell text that joins several."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from taskyard_node.environment.detect.tree import Tree
from taskyard_node.environment.source.paths import join

#: Where package managers that the node lacks are installed.
TOOLS_PATH = "{home}/.local/bin"


@dataclass
class Project:
    folder: str
    #: The program that installs it.
    manager: str
    #: The file that gave it away.
    evidence: str = ""
    #: Installs the manager where the node lacks it.
    bootstrap: str = ""
    #: These commands, and those of `rebuild` and `checks`, run in the folder.
    steps: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    #: What the steps add that holds nothing built from the source.
    portable: list[str] = field(default_factory=list)
    #: Whether they add more than that.
    builds: bool = False
    rebuild: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    tools: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        place = f" in {self.folder}/" if self.folder else ""
        return f"{self.manager}{place} ({self.evidence})"


def in_work(folder: str, name: str) -> str:
    return "/".join(filter(None, ["{work}", folder, name]))


def cd(folder: str) -> list[str]:
    if folder in ("", "."):
        return []
    return [f"cd {shlex.quote(f'./{folder}' if folder.startswith('-') else folder)}"]


def within(folder: str, command: str) -> str:
    """The command run in a folder, which later commands are not."""
    return f"({cd(folder)[0]} && {command})" if cd(folder) else command


def either(*commands: str) -> str:
    """The first of these that works, as one step."""
    gap = " " if sum(map(len, commands)) < 90 else "\n  "
    return "{ " + f" ||{gap}".join(commands) + "; }"


def discard(name: str) -> str:
    """For a tool that cannot be told not to write a lock file."""
    return f"trap 'rm -f {name}' EXIT"


def wrapper(tree: Tree, folder: str, name: str) -> str:
    """How to run a script such as gradlew, which a commit from Windows leaves without its x bit."""
    entry = tree.entries.get(join(folder, name))
    return "" if not entry else f"sh {name}" if entry.mode == "100644" else f"./{name}"


def script(jobs: Sequence[tuple[str, Sequence[str]]]) -> str:
    """Runs each folder's steps until one fails, goes on to the next folder, and fails if any did."""
    chains = [" &&\n".join([*cd(folder), *steps]) for folder, steps in jobs if steps]
    if len(chains) < 2:
        return "".join(chains)
    # Without the space, a step that starts with a bracket would be arithmetic to bash.
    blocks = ("( " + chain.replace("\n", "\n  ") + " ) || failed=1" for chain in chains)
    return "\n".join(["failed=0", *blocks, "exit $failed"])


def unique(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


def operands(words: Sequence[str], switches: Iterable[str], options: Iterable[str] = ()) -> list[str] | None:
    """What is left of a command without these flags and their values. None if it has another flag."""
    left, rest = [], iter(words)
    for word in rest:
        name = word.partition("=")[0]
        if word in options:
            next(rest, None)
        elif not word.startswith("-"):
            left.append(word)
        elif name not in switches and name not in options:
            return None
    return left
