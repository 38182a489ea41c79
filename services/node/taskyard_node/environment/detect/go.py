"""Go modules."""

import re
from collections.abc import Sequence

from taskyard_node.environment.detect.project import Project, discard, either, operands
from taskyard_node.environment.detect.tree import VERSION_FILES, Tree
from taskyard_node.environment.source.paths import ancestry, join

MANIFESTS = ["go.mod", "go.sum", "go.work", "go.work.sum", ".go-version", "**/vendor/modules.txt"]

_USE = re.compile(r'(?m)^\s*(?:use\s+)?"?([\w./-]+)"?\s*(?://.*)?$')
_REPLACEMENT = re.compile(r'=>\s*"?(\.[^\s"]*)')


def projects(tree: Tree) -> list[Project]:
    found = []
    members: set[str] = set()
    for folder in tree.candidates("go.work", "go.mod"):
        if folder not in members:
            members.update(_modules(tree, folder))
            found.append(_project(tree, folder))
    return found


def recognise(tree: Tree, folder: str, words: Sequence[str]) -> Project | None:
    if operands(words, ("-x",)) not in (["go", "mod", "download"], ["go", "mod", "verify"]):
        return None
    roots = (above for name in ("go.work", "go.mod") for above in ancestry(folder) if tree.has(above, name))
    return next((_project(tree, root) for root in roots), None)


def _modules(tree: Tree, folder: str) -> list[str]:
    if not tree.has(folder, "go.work"):
        return [folder]
    return [join(folder, path) for path in _USE.findall(tree.text(folder, "go.work"))]


def _project(tree: Tree, folder: str) -> Project:
    workspace = tree.has(folder, "go.work")
    modules = _modules(tree, folder)
    inputs = tree.inherited(folder, "go.work", "go.work.sum", ".go-version", *VERSION_FILES)
    for module in dict.fromkeys([folder, *modules]):
        replaced = _REPLACEMENT.findall(tree.text(module, "go.mod") + tree.text(module, "go.work"))
        inputs += tree.inputs(module, "go.mod", "go.sum", *(f"{path}/go.mod" for path in replaced))
        inputs += tree.present(module, "vendor/modules.txt")
    steps = []
    if workspace and not tree.has(folder, "go.work.sum"):
        steps.append(discard("go.work.sum"))
    if not tree.has(folder, "vendor/modules.txt"):
        # Read-only folders could be neither copied over nor removed.
        steps.append("go mod download -modcacherw")
    packages = "$(go list -m -f '{{.Dir}}/...')" if workspace else "./..."
    # Builds the tests and runs none. Go's cache goes by content, so it is never stale.
    steps.append(either(f"go test -modcacherw -exec true {packages}", "true"))
    return Project(
        folder,
        "go",
        "go.work" if workspace else "go.mod",
        steps=steps,
        inputs=inputs,
        path=["{home}/go/bin"],
        tools=["go"],
        checks=[f"go test {packages}"],
    )
