"""The tags and branches that a task sees."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from taskyard._git.command import Git, is_ref_name, lines
from taskyard.v1.git_pb2 import Ref
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_node.workdir.clones.clone import Clone

#: The branch that a task starts on.
OWN_BRANCH = "taskyard"
HEADS, TAGS, ORIGIN = "refs/heads/", "refs/tags/", "refs/remotes/origin/"


@dataclass(frozen=True)
class Refs:
    """By full name."""

    #: As the submitter's clone had them.
    shown: Mapping[str, str] = field(default_factory=dict)
    #: As they are when the attempt starts, which is what `git fetch` brings.
    current: Mapping[str, str] = field(default_factory=dict)
    #: The branch that the line of work is on, and the one that origin/HEAD names.
    base: str = ""
    default: str = ""
    #: The base branch, if the task named no ref and only the node can tell what HEAD stood for.
    head: str = ""

    def base_tips(self) -> set[str]:
        names = (HEADS + self.base, ORIGIN + self.base)
        return {refs[name] for refs in (self.shown, self.current) for name in names if name in refs}

    def tips(self) -> set[str]:
        return {*self.shown.values(), *self.current.values()}

    def served(self) -> dict[str, str]:
        """As the task's `origin` has them."""
        refs = {**self.shown, **self.current}
        branches = {
            HEADS + name.removeprefix(ORIGIN): sha for name, sha in refs.items() if name.startswith(ORIGIN)
        }
        return branches | {name: sha for name, sha in refs.items() if name.startswith(TAGS)}


def joins_own_ref(spec: TaskSpec) -> bool:
    """Whether a follow-up was submitted with a ref of its own, and not made by amending a task."""
    return bool(spec.git.joins) and spec.follows.startswith(spec.git.joins.lower())


def packed(refs: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{sha} {name}\n" for name, sha in refs.items()))


def refs_of(clone: Clone) -> Refs:
    refs = _with_tracking(clone.refs)
    if not clone.local:  # A new clone has no branches of its own but those that it is asked for.
        refs = {name: sha for name, sha in refs.items() if not name.startswith(HEADS)}
    return Refs(refs, refs)


async def refs_for(
    assignment: Assignment,
    clone: Clone,
    git: Git,
    branch: str,
    unpack_source: Callable[[], Awaitable[object]],
) -> Refs:
    """`branch` is the base branch, where the node knows better than the spec."""
    spec, saved = assignment.spec, assignment.checkpoint.branch
    context, current = spec.git, dict(refs_of(clone).current)
    shown = dict(current)
    if context.from_clone:
        listed = await _at_hand(list(context.refs), clone, git, unpack_source)
        names = {each.name for each in context.refs}
        shown = {name: sha for name, sha in current.items() if context.has_more_refs or name in names}
        shown = _with_tracking(shown | listed)
        if spec.follows and not joins_own_ref(spec):  # It may have the context of the task that it amends.
            shown |= current

    def first_known(*branches: str) -> str:
        known = (each for each in branches if HEADS + each in shown or ORIGIN + each in shown)
        return next(known, "")

    if clone.local:
        checked_out = clone.local.branch()
        default = first_known(
            context.default_branch, clone.local.default_branch(), "main", "master", checked_out
        )
    else:
        checked_out = clone.default_branch
        default = first_known(context.default_branch, checked_out, "main", "master", context.branch)
    from_head = spec.ref in ("", "HEAD")
    named = checked_out if from_head else spec.ref.removeprefix(HEADS)
    # A follow-up's own ref may be a branch that only holds its line's commits.
    own = context.branch or saved
    guesses = (branch, own, named, named.removeprefix("origin/"))
    base = first_known(*([own] if joins_own_ref(spec) else guesses), default)
    for name in filter(None, (base, default)):
        if tip := shown.get(ORIGIN + name):
            shown.setdefault(HEADS + name, tip)
    shown = {name: sha for name, sha in shown.items() if not _is_taken(name)}
    head = saved or (base if from_head and base == (branch or named) else "")
    return Refs(shown, current, base, default or base, head)


def _with_tracking(refs: Mapping[str, str]) -> dict[str, str]:
    """Each branch is also origin's, unless the repository has an origin with such a branch."""
    tracking = {
        ORIGIN + name.removeprefix(HEADS): sha for name, sha in refs.items() if name.startswith(HEADS)
    }
    return {name: sha for name, sha in {**tracking, **refs}.items() if name != f"{ORIGIN}HEAD"}


def _is_taken(name: str) -> bool:
    return f"{name}/".startswith(f"{HEADS}{OWN_BRANCH}/")


async def _at_hand(
    refs: list[Ref], clone: Clone, git: Git, unpack_source: Callable[[], Awaitable[object]]
) -> dict[str, str]:
    """Those of the submitter's refs whose commits the node has, or can get."""
    refs, here = [each for each in refs if is_ref_name(each.name)], set(clone.refs.values())
    if lacking := [each for each in refs if each.sha not in here]:
        await unpack_source()
        wanted = {sha for each in lacking for sha in (each.sha, each.commit_sha) if sha}
        here |= await git.present(wanted)
        if clone.local and wanted - here:
            await clone.try_to_fetch(wanted - here)
            here |= await git.present(wanted)
    found = {each.name: each.sha for each in refs if each.sha in here}
    unpushed = [each for each in refs if each.sha not in here and each.commit_sha in here]
    return found | (await _annotate(git, unpushed) if unpushed else {})


async def _annotate(git: Git, tags: list[Ref]) -> dict[str, str]:
    """Stand-ins for annotated tags that were never pushed, since `git describe` goes only by those."""
    with TemporaryDirectory(dir=git.cwd) as scratch:
        files = [Path(scratch, str(number)) for number in range(len(tags))]
        for file, tag in zip(files, tags, strict=True):
            name = tag.name.removeprefix(TAGS)
            tagger = "tagger Taskyard <taskyard@localhost> 1 +0000"
            file.write_text(
                f"object {tag.commit_sha}\ntype commit\ntag {name}\n{tagger}\n\n{name}\n", "utf-8"
            )
        shas = await git.text("hash-object", "-t", "tag", "-w", "--stdin-paths", input=lines(map(str, files)))
    return {tag.name: sha for tag, sha in zip(tags, shas.split(), strict=True)}
