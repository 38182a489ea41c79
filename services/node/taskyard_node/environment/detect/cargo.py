"""Cargo."""

import re
from collections.abc import Sequence

from taskyard_node.environment.detect.project import Project, discard, either, operands
from taskyard_node.environment.detect.tree import VERSION_FILES, Tree
from taskyard_node.environment.source.paths import ancestry, join, relative, under
from taskyard_node.environment.source.patterns import Patterns, exactly

_SETTINGS = ("rust-toolchain", "rust-toolchain.toml", ".cargo/config", ".cargo/config.toml")
MANIFESTS = ["Cargo.toml", "Cargo.lock", ".gitignore", *(f"**/{name}" for name in _SETTINGS)]


def projects(tree: Tree) -> list[Project]:
    found: list[Project] = []
    for folder in tree.candidates("Cargo.toml"):
        if tree.has(folder, "Cargo.lock") or not any(under(folder, each.folder) for each in found):
            found.append(_project(tree, folder))
    return found


def recognise(tree: Tree, folder: str, words: Sequence[str]) -> Project | None:
    known = operands(words, ("--locked", "--quiet", "-q"), ("--target",)) == ["cargo", "fetch"]
    roots = [above for above in ancestry(folder) if tree.has(above, "Cargo.toml")]
    if not known or not roots:
        return None
    return _project(tree, next((each for each in roots if tree.has(each, "Cargo.lock")), roots[-1]))


def _project(tree: Tree, folder: str) -> Project:
    locked = tree.has(folder, "Cargo.lock")
    flag = " --locked" if locked else ""
    # Cargo goes by modification times, and a changed file has a new one, so target/ is never stale.
    steps = [f"cargo fetch{flag}", either(f"cargo test --no-run --workspace{flag}", "true")]
    # Without a lock file every later run asks the registry, so one that git ignores is worth keeping.
    if not locked and not _ignored(tree, join(folder, "Cargo.lock")):
        steps.insert(0, discard("Cargo.lock"))
    return Project(
        folder,
        "cargo",
        "Cargo.lock" if locked else "Cargo.toml",
        steps=steps,
        inputs=[
            # Members and path dependencies may be anywhere.
            "Cargo.toml",
            *tree.inputs(folder, "Cargo.toml", "Cargo.lock"),
            *tree.inherited(folder, *_SETTINGS, *VERSION_FILES),
        ],
        portable=[exactly(join(folder, name)) for name in ("target/debug", "Cargo.lock")],
        tools=["cargo", "rustc"],
        checks=["cargo test --workspace" if "workspace" in tree.toml(folder, "Cargo.toml") else "cargo test"],
    )


def _ignored(tree: Tree, path: str) -> bool:
    for above in ancestry(path)[1:]:
        lines = [line for line in tree.text(above, ".gitignore").splitlines() if ".lock" in line]
        try:
            if lines and relative(path, above) in Patterns(lines):
                return True
        except (ValueError, re.error):
            continue
    return False
