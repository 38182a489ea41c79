"""The commit that puts work on a branch."""

from dataclasses import dataclass

from taskyard._git.command import Git
from taskyard_node.landing.commits import make_commit
from taskyard_node.workdir.commits.history import trailer

_MOST_SUBJECTS = 20


@dataclass(frozen=True)
class Merge:
    tip: str
    work: str
    #: The newest commits of the work's history that the branch has.
    bases: list[str]
    #: Where the branch would move. Empty if there are conflicts.
    commit: str
    conflicts: list[str]


async def merge(git: Git, tip: str, work: str, branch: str, task_id: str) -> Merge:
    bases = (await git.text("merge-base", "--all", tip, work, ok=(0, 1))).split()
    if bases in ([tip], [work]):
        return Merge(tip, work, bases, work if bases == [tip] else tip, [])
    tree, conflicts = await merge_trees(git, tip, work)
    if conflicts:
        return Merge(tip, work, bases, "", conflicts)
    message = await _message(git, tip, work, branch, task_id)
    return Merge(tip, work, bases, await make_commit(git, tree, [tip, work], message), [])


async def merge_trees(git: Git, ours: str, theirs: str, *options: str) -> tuple[str, list[str]]:
    """The merged tree, and the paths that conflict in it."""
    options += ("--write-tree", "--name-only", "--no-messages", "-z")
    tree, *conflicts = await git.fields("merge-tree", *options, ours, theirs, ok=(0, 1))
    return tree, [path for path in conflicts if path]


async def _message(git: Git, tip: str, work: str, branch: str, task_id: str) -> str:
    subjects = await git.fields("log", "-z", "--no-merges", "--reverse", "--format=%s", work, f"^{tip}", "--")
    if len(subjects) == 1:
        return f'Merge "{subjects[0]}" into {branch}\n\n{trailer(task_id)}\n'
    lines = [f"* {subject}\n" for subject in subjects[:_MOST_SUBJECTS]]
    if len(subjects) > _MOST_SUBJECTS:
        lines.append(f"* and {len(subjects) - _MOST_SUBJECTS:,} more\n")
    body = "".join(lines) + "\n" * bool(lines)
    return f"Merge task {task_id[:8]} into {branch}\n\n{body}{trailer(task_id)}\n"
