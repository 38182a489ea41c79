"""The commit that puts work on a branch."""

from dataclasses import dataclass

from taskyard.git import Git
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_node.workdir import RepositoryConfig
from taskyard_node.workdir.history import trailer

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
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    output = await git.fields("merge-tree", *options, tip, work, ok=(0, 1))
    if conflicts := [path for path in output[1:] if path]:
        return Merge(tip, work, bases, "", conflicts)
    message = (await _message(git, tip, work, branch, task_id)).encode(errors="replace")
    return Merge(
        tip, work, bases, await git.text("commit-tree", "-p", tip, "-p", work, output[0], input=message), []
    )


async def _message(git: Git, tip: str, work: str, branch: str, task_id: str) -> str:
    subjects = await git.fields("log", "-z", "--no-merges", "--reverse", "--format=%s", work, f"^{tip}", "--")
    if len(subjects) == 1:
        return f'Merge "{subjects[0]}" into {branch}\n\n{trailer(task_id)}\n'
    lines = [f"* {subject}\n" for subject in subjects[:_MOST_SUBJECTS]]
    if len(subjects) > _MOST_SUBJECTS:
        lines.append(f"* and {len(subjects) - _MOST_SUBJECTS:,} more\n")
    body = "".join(lines) + "\n" * bool(lines)
    return f"Merge task {task_id[:8]} into {branch}\n\n{body}{trailer(task_id)}\n"


def as_submitter(git: Git, spec: TaskSpec, config: RepositoryConfig) -> Git:
    author = spec.git.author
    if "author_name" in config.model_fields_set or not (author.name and author.email):
        return git
    return git.with_env(GIT_AUTHOR_NAME=author.name, GIT_AUTHOR_EMAIL=author.email)
