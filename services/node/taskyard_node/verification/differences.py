"""How an agent's folder differs from a checkout of its commit, which is why a check can pass only there."""

from collections.abc import Collection

from taskyard_node.storage.folders import in_thread
from taskyard_node.storage.paths import lineage
from taskyard_node.workdir import RepositoryWorkdir

# Running the tests makes these, and no check needs them.
_LITTER = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
_PACKAGES = ("node_modules", "site-packages")
_MOST_COMPARED = 200


async def differences(workdir: RepositoryWorkdir, commit: str) -> tuple[list[str], list[str]]:
    """The paths that the commit lacks, and those whose line endings it has otherwise."""
    tracked = set(await workdir.git.fields("ls-tree", "-r", "-t", "-z", "--name-only", commit))
    written = await in_thread(list, workdir.checkout.folder.written())
    own = [path for path in written if path not in tracked and _LITTER.isdisjoint(path.split("/"))]
    lacking = sorted({_briefly(path) for path in own} - {"."})
    edited = [path for path in written if path in tracked][:_MOST_COMPARED]
    return _fewer(lacking, tracked), await workdir.checkout.tree.converted(edited)


def _briefly(path: str) -> str:
    """A package's name stands for its files."""
    parts = path.split("/")
    for at, part in enumerate(parts[:-1]):
        if part in _PACKAGES:
            return "/".join(parts[: at + (3 if parts[at + 1].startswith("@") else 2)])
    return path


def _fewer(paths: list[str], tracked: Collection[str]) -> list[str]:
    """Where one untracked folder, such as a build's, holds many, it stands for them."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault([step for step in lineage(path) if step not in tracked][-1], []).append(path)
    return [path for top, inner in groups.items() for path in (inner if len(inner) <= 10 else [f"{top}/"])]
