"""A task's work as commits: its own, screened and with their parents, and one more for what it left."""

import asyncio
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from taskyard._git.command import GitError, revisions
from taskyard.v1.task_pb2 import FAILURE_CODE_MERGE_CONFLICT
from taskyard_node.contract import AttemptFailed
from taskyard_node.storage.folders import in_thread
from taskyard_node.workdir.checkouts.working_tree import WorkingTree
from taskyard_node.workdir.clones.refs import HEADS
from taskyard_node.workdir.commits.capture import capture
from taskyard_node.workdir.commits.history import History, Start
from taskyard_node.workdir.commits.loose_ends import LooseEnds
from taskyard_node.workdir.commits.messages import squashed, with_trailers
from taskyard_node.workdir.commits.screening import Screen, submodule_edited
from taskyard_node.workdir.commits.task_git import State, TaskGit
from taskyard_node.workdir.files import holds, named, redacted
from taskyard_node.workdir.objects import CommitObject, contents
from taskyard_node.workdir.omissions import Omissions

_COMMIT_ID = re.compile(rb"\b[0-9a-f]{7,40}\b")
_MOST_ASIDE = 20


@dataclass
class Chain:
    """The task's own commits, as they are kept."""

    #: The files of its HEAD, and the parents of a commit that comes next.
    tree: str
    parents: list[str]
    #: Whether the parents lack some of that, because commits were folded into the next.
    is_folded: bool = False
    #: The commit of someone else's that the task's own first parents lead to.
    fork: str = ""
    messages: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Draft:
    """All of the work, but for its last commit."""

    tree: str
    chain: Chain
    notes: Sequence[str] = ()
    loose_ends: LooseEnds = field(default_factory=LooseEnds)
    #: Those of the notes that tell of work which the task may have meant to keep.
    left_aside: Sequence[str] = ()


class Recorder:
    """`known` are commits that the task did not make."""

    def __init__(
        self,
        tree: WorkingTree,
        history: History,
        start: Start,
        known: Collection[str],
        trailers: Sequence[str],
    ) -> None:
        self._tree, self._git, self._history, self._start = tree, tree.git, history, start
        self._known, self._trailers = {*known, start.base}, trailers
        self._task_git = TaskGit(tree)
        self._person = f"{tree.context.author.name} <{tree.context.author.email}>".encode()
        # What each commit became. It stays so from round to round, whatever happens to the files meanwhile.
        self._kept: dict[tuple[str, ...], str] = {}
        self._secrets: set[bytes] = set()
        self._left_out: set[str] = set()
        self._trees = {tree.base: tree.base_tree}

    async def draft(
        self, secrets: Sequence[bytes], *, squash: bool, final: bool, omit: Omissions | None = None
    ) -> Draft:
        """Unless it is final, an unfinished operation counts as aborted, and is among the loose ends."""
        state, notes = await in_thread(self._task_git.state), list[str]()
        if final and state.operation:
            raise _unfinished(state.operation)
        if not self._secrets.issuperset(secrets):
            self._secrets.update(secrets)
            self._kept.clear()
        screen = Screen(self._tree, self._task_git, secrets)
        chain = None
        try:
            if state.head and not (omit and omit.commits):
                chain = await self._chain(state, screen, secrets, squash, final)
        except AttemptFailed:
            if omit is None:
                raise
            omit.commits = True
        staging = None
        if chain:
            staging = self._task_git.staged(chain.tree)
        else:
            notes.append("The task's HEAD shares no history with its start, so only its files were kept")
            chain = await self._chain(replace(state, head=self._start.head), screen, secrets, squash, final)
            assert chain
        captured, written = await asyncio.gather(
            capture(
                self._tree,
                secrets,
                chain.tree,
                staging,
                aborting=bool(state.operation),
                skip=omit.skips if omit else None,
            ),
            self._tree.written_among_setups() if final else asyncio.sleep(0, list[str]()),
        )
        if final and captured.staged.unmerged:
            raise _unmerged(named(sorted(captured.staged.unmerged), secrets))
        if final and captured.staged.moved_submodules:
            raise submodule_edited(min(captured.staged.moved_submodules), secrets)
        if captured.saw_secret or chain.is_folded:
            await screen.refuse_secrets(captured.tree, chain.parents)
        if left_out := sorted({*captured.left_out, *self._left_out}):
            notes.append(f"Left out {named(left_out, secrets)}, which came from `copy` or the setup")
        if final:
            aside = await self._left_aside(state, secrets)
            if written:
                kept = await self._git.fields("ls-tree", "-r", "-z", "--name-only", captured.tree)
                if lost := sorted(set(written).difference(kept)):
                    notes.append(
                        f"Left out {named(lost, secrets)}, which the task wrote among the setup's files: "
                        "have it run `git add --force` on those that belong to its work"
                    )
            return Draft(captured.tree, chain, [*notes, *aside], left_aside=aside)
        ends = LooseEnds()
        if state.operation or captured.staged.unmerged:
            ends.unfinished = f"`git {state.operation}`" if state.operation else "resolving a conflict"
            with suppress(AttemptFailed, GitError):  # The rest of the work is still worth saving.
                await self._keep_unfinished(ends, state, chain, secrets)
        await self._keep_aside(ends, state, secrets)
        return Draft(captured.tree, chain, notes, ends)

    async def commit(self, draft: Draft, description: str) -> str:
        parents = draft.chain.parents
        if len(parents) == 1 and draft.tree == await self._tree_of(parents[0]):
            return parents[0]
        if draft.chain.is_folded and draft.chain.messages:
            description = squashed(description, draft.chain.messages)
        message = with_trailers(description.encode(errors="replace"), self._trailers)
        return await self._history.commit(draft.tree, parents, message.decode())

    async def _keep_unfinished(
        self, ends: LooseEnds, state: State, chain: Chain, secrets: Sequence[bytes]
    ) -> None:
        heads, message = self._task_git.merging() if state.operation == "merge" else ([], "")
        other = await self._screened(state, heads[0], secrets) if len(heads) == 1 else ""
        sides = [*chain.parents, other] if other else chain.parents
        captured = await capture(
            self._tree, secrets, chain.tree, self._task_git.staged(chain.tree), as_is=True
        )
        if captured.saw_secret or chain.is_folded:
            await Screen(self._tree, self._task_git, secrets).refuse_secrets(captured.tree, sides)
        ends.files, staged = captured.tree, captured.staged
        # Folded commits come back as edits, which `git merge --abort` would then throw away.
        if not other or chain.is_folded or staged.has_submodules or captured.left_out:
            return
        if not any(holds(os.fsencode(path), secrets) for path in staged.paths):
            ends.sides, ends.message = sides, os.fsdecode(redacted(os.fsencode(message), secrets))
            ends.staged, ends.unmerged = sorted(staged.paths), sorted(staged.unmerged)

    async def _keep_aside(self, ends: LooseEnds, state: State, secrets: Sequence[bytes]) -> None:
        for age, sha in enumerate(reversed(self._task_git.stashes(state))):
            if age < _MOST_ASIDE and (kept := await self._screened(state, sha, secrets)):
                ends.stashes.insert(0, kept)
            else:
                ends.lost.append(f"stash@{{{age}}}")
        branches = await self._task_git.side_branches(state, self._known)
        for number, name in enumerate(branches):
            shown = os.fsdecode(redacted(os.fsencode(name), secrets))
            fits = number < _MOST_ASIDE and shown == name
            if fits and (kept := await self._screened(state, state.refs[HEADS + name], secrets)):
                ends.branches[name] = kept
            else:
                ends.lost.append(shown)

    async def _screened(self, state: State, tip: str, secrets: Sequence[bytes]) -> str:
        """What a commit that HEAD lacks becomes. Empty if it cannot be kept."""
        with suppress(AttemptFailed, GitError):
            state = replace(state, head=await self._git.resolve(tip) or tip)
            screen = Screen(self._tree, self._task_git, secrets)
            if chain := await self._chain(state, screen, secrets, squash=False, final=False):
                return chain.parents[0]
        return ""

    async def _chain(
        self, state: State, screen: Screen, secrets: Sequence[bytes], squash: bool, final: bool
    ) -> Chain | None:
        """None if HEAD's history is all the task's own, as after a new `git init`."""
        start, head = self._start, state.head
        # A commit with conflict markers stays out of the finished history.
        conflicted = start.conflicted_parents if final else []
        became = {start.base: conflicted or [start.base]}
        if head == start.base:
            return Chain(await self._tree_of(head), became[head])
        if head != start.head:
            await self._task_git.take(head, self._known)
        raw = await self._new_commits(head)
        commits = {sha: CommitObject.parse(each) for sha, each in raw.items()}
        outside = {parent for each in commits.values() for parent in each.parents} - set(commits)
        if not commits:
            return Chain(await self._tree_of(head := await self._git.resolve(head)), [head])
        if not outside:
            return None
        screen.has_same_rules = outside == {start.base}
        saved = start.loose_ends or start.head
        earlier = set(await self._new_commits(saved)) - {start.loose_ends} if saved != start.base else set()
        fetched = await self._task_git.fetched(state, self._known)
        copies = await self._copies(commits)
        chain, renamed = Chain("", []), dict[bytes, bytes]()
        for sha, commit in commits.items():
            parents = _unique(each for parent in commit.parents for each in became.get(parent, [parent]))
            is_foreign = sha in fetched and not commit.committer.startswith(self._person)
            is_settled = sha in earlier and parents == list(commit.parents)
            folds = not is_foreign and (
                squash or bool(conflicted and await self._history.conflicts_in(commit.tree))
            )
            if folds:
                chain.messages += [_text(commit, secrets)] if len(commit.parents) < 2 else []
                became[sha] = parents
                continue
            if (key := (sha, *parents)) not in self._kept and not is_settled:
                tree = await screen.cleaned(commit.tree, parents)
                await screen.refuse_secrets(tree, parents, sha)
                new = replace(commit, tree=tree, parents=tuple(parents))
                if not (is_foreign or sha in earlier):
                    new = self._attributed(new, renamed, is_copy=sha in copies)
                self._kept[key] = await self._store(sha, raw[sha], commit, new, secrets)
            became[sha] = [kept := self._kept.get(key, sha)]
            renamed[sha.encode()] = kept.encode()
        chain.parents, chain.is_folded = became[head], head.encode() not in renamed
        if chain.is_folded:
            chain.parents = await self._needed(chain.parents)
            chain.tree = await screen.cleaned(commits[head].tree, chain.parents)
        else:
            chain.tree = await self._tree_of(chain.parents[0])
        self._left_out |= screen.left_out
        chain.fork = head
        while chain.fork in commits:
            chain.fork = next(iter(commits[chain.fork].parents), "")
        return chain

    def _attributed(
        self, commit: CommitObject, renamed: dict[bytes, bytes], *, is_copy: bool
    ) -> CommitObject:
        """A copy of someone's commit, as a rebase makes, keeps its author and its message."""
        commit_time, author_time = (each.rpartition(b">")[2] for each in (commit.committer, commit.author))
        if is_copy:
            return replace(commit, committer=self._person + commit_time)

        def new_id(found: re.Match[bytes]) -> bytes:
            return next((new for old, new in renamed.items() if old.startswith(found[0])), found[0])[
                : len(found[0])
            ]

        trailers, author = list(self._trailers), commit.author.removesuffix(author_time)
        if author not in (self._person, commit.committer.removesuffix(commit_time)):  # As after `git am`.
            trailers.insert(0, f"Co-authored-by: {author.decode(errors='replace')}")
        message = with_trailers(_COMMIT_ID.sub(new_id, commit.message), trailers)
        return replace(
            commit, author=self._person + author_time, committer=self._person + commit_time, message=message
        )

    async def _store(
        self, sha: str, raw: bytes, old: CommitObject, new: CommitObject, secrets: Sequence[bytes]
    ) -> str:
        if new == old and redacted(raw, secrets) == raw:
            return sha
        if new.tree != old.tree and len(new.parents) == 1 and new.tree == await self._tree_of(new.parents[0]):
            return new.parents[0]  # Screening has left nothing of it.
        author, committer = (
            redacted(person, secrets) + b">" + time
            for person, _, time in (each.rpartition(b">") for each in (new.author, new.committer))
        )
        new = replace(
            new,
            author=author,
            committer=committer,
            message=redacted(new.message, secrets),
            encoding=redacted(new.encoding, secrets),
        )
        stored = await self._git.text("hash-object", "-t", "commit", "-w", "--stdin", input=bytes(new))
        self._trees[stored] = new.tree
        return stored

    async def _new_commits(self, head: str) -> dict[str, bytes]:
        """Parents first."""
        listing = await self._git.text(
            "rev-list", "--topo-order", "--reverse", "--stdin", input=revisions([head], self._known)
        )
        async with contents(self._git, listing.split()) as found:
            return {sha: bytes(found[sha]) for sha in listing.split()}

    async def _copies(self, commits: dict[str, CommitObject]) -> set[str]:
        """The commits with the author, the time and the subject of one that the task did not make."""
        since = min(int(each.author.split()[-2]) for each in commits.values())
        options = (
            f"--max-age={since}",
            "--no-commit-header",
            "--date=raw",
            "--format=%an <%ae> %ad%x00%s",
            "--stdin",
        )
        originals = set(
            (await self._git.run("rev-list", *options, input=revisions(self._known, ()))).split(b"\n")
        )
        return {
            sha
            for sha, each in commits.items()
            if each.author + b"\0" + b" ".join(each.message.partition(b"\n\n")[0].strip().split(b"\n"))
            in originals
        }

    async def _needed(self, parents: list[str]) -> list[str]:
        """The first, and those others that it and the rest lack."""
        if len(parents) < 2:
            return parents
        independent = (await self._git.text("merge-base", "--independent", *parents)).split()
        return [parents[0], *(each for each in parents[1:] if each in independent)]

    async def _left_aside(self, state: State, secrets: Sequence[bytes]) -> list[str]:
        notes = []
        if "refs/stash" in state.refs:
            notes.append("The task left changes in a git stash, outside its work")
        if branches := await self._task_git.side_branches(state, {*self._known, self._start.head}):
            notes.append(f"The task left commits on the branch {named(branches, secrets)}, outside its work")
        if tips := [sha[:12] for sha in await self._task_git.abandoned(state, self._known)]:
            notes.append(f"The task left commits on a detached HEAD at {named(tips, ())}, outside its work")
        return notes

    async def _tree_of(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = await self._git.text("rev-parse", f"{commit}^{{tree}}")
        return self._trees[commit]


def _unique(shas: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(shas))


def _text(commit: CommitObject, secrets: Sequence[bytes]) -> str:
    return os.fsdecode(redacted(commit.message, secrets))


def _unfinished(operation: str) -> AttemptFailed:
    how = f"Resolve what is left and run `git {operation} --continue`, or run `git {operation} --abort`."
    return AttemptFailed(
        FAILURE_CODE_MERGE_CONFLICT,
        f"The task ended in the middle of `git {operation}`: have it finish or abort that",
        repair=f"You stopped in the middle of `git {operation}`, so your work cannot be recorded. "
        + ("End it with `git bisect reset`." if operation == "bisect" else how),
    )


def _unmerged(paths: str) -> AttemptFailed:
    return AttemptFailed(
        FAILURE_CODE_MERGE_CONFLICT,
        f"The task left a conflict unresolved in {paths}: have it resolve that and run `git add`",
        repair=f"Git still has a conflict in {paths}. Resolve it, then run `git add`.",
    )
