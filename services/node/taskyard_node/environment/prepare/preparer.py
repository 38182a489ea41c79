"""Makes the checkouts of one attempt ready to work in."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from taskyard.v1.task_pb2 import FAILURE_CODE_SETUP_FAILED, CheckRun
from taskyard_node.contract import Access, AttemptFailed, Layer
from taskyard_node.environment.cache import outputs
from taskyard_node.environment.cache.outputs import BUILT, LAYER, SMALL, Outputs
from taskyard_node.environment.cache.reached_hosts import ReachedHosts
from taskyard_node.environment.cache.store import Environment, Store
from taskyard_node.environment.cache.tool_caches import Caches
from taskyard_node.environment.commands import AttemptContext, for_people, run_command, shell
from taskyard_node.environment.plan import Plan
from taskyard_node.environment.prepare import toolchain
from taskyard_node.environment.prepare.access import AccessPolicy
from taskyard_node.environment.prepare.copied_files import File, write_copies
from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.environment.source.snapshot import GitSnapshot
from taskyard_node.sandbox.network.gates import Recording
from taskyard_node.storage.folders import copy_missing, in_thread
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.checkouts.checkout import Checkout
from taskyard_node.workdir.failures import failing_as

# What a written setup may find of an earlier one. Anything else in HOME could be an install that is stale.
_DOWNLOADS = (".cache", ".npm")
_CACHES = ".caches"


@dataclass(frozen=True)
class Inputs:
    """What belongs to one task, and so never reaches a setup that others share."""

    env: Mapping[str, str] = field(default_factory=dict)
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()


@dataclass(frozen=True)
class Prepared:
    access: Access
    #: A setup that failed, and whether it was a written one, without which no check counts.
    failure: CheckRun | None = None
    is_required: bool = False


@dataclass(frozen=True)
class _Copies:
    """The Contents of a checkout folder."""

    outputs: Outputs | None
    parts: tuple[str, ...]
    caches: Path | None

    def copy_into(self, folder: Path) -> set[str]:
        made = {path for part in self.parts if self.outputs for path in self.outputs.copy(part, folder)}
        if self.caches:
            (target := folder / "tools" / _CACHES).mkdir(exist_ok=True)
            made |= {f"tools/{_CACHES}/{path}" for path in copy_missing(self.caches, target)}
        return made


class Preparer:
    """`plan` is that of the commit where the work began. Only its environment is shared with other tasks."""

    def __init__(
        self,
        attempt: AttemptContext,
        workdir: RepositoryWorkdir,
        plan: Plan,
        tools: toolchain.Toolchain,
        access_policy: AccessPolicy,
        store: Store,
        caches: Caches,
        copies: Mapping[str, File],
        reached: ReachedHosts,
        stack: AsyncExitStack,
    ) -> None:
        self.plan, self.access_policy, self.copies = plan, access_policy, copies
        self._attempt, self._workdir, self._toolchain = attempt, workdir, tools
        self._store, self._caches, self._stack = store, caches, stack
        self._isolation, self._secrets = access_policy.isolation, access_policy.secrets
        self.reached = reached
        self._shared: Environment | None = None
        self._sharing = asyncio.Lock()
        repository, recipe = workdir.repository, plan.recipe
        facts = (
            *(repository.project, repository.location, self._isolation.mode, tools.fingerprint),
            *(recipe.setup, recipe.path, recipe.env, recipe.portable, plan.inputs_digest, plan.rules.env),
            *(repository.config.mounts, sorted(caches.of_setup), caches.generation, copies),
            self._secrets.versions,
            len(bytes(workdir.checkout.folder.path)),  # A path is rewritten only by one as long.
        )
        self.key = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    @asynccontextmanager
    async def ready(
        self, checkout: Checkout, commit: str, inputs: Inputs, *, for_checks: bool
    ) -> AsyncIterator[Prepared]:
        """`commit` has the files as they are in the checkout."""
        async with self._isolation.temporary_folder() as tmp:
            with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot prepare the environment"):
                prepared = await self._prepare(checkout, commit, tmp, inputs, for_checks)
            yield prepared

    async def copy_ahead(self) -> None:
        """Without overlays, provision a spare checkout for the checks or the next task."""
        repository, shared = self._workdir.repository, self._shared
        if not shared or shared.failure or await self._isolation.has_overlays():
            return
        if repository.lasting and not repository.pool.has_idle(repository.project, repository.clone.path):
            async with self._workdir.fresh_checkout(self._workdir.began) as checkout:
                parts = tuple(
                    filter(shared.outputs.has, (f"{LAYER}/tools", f"{LAYER}/work", f"{SMALL}/work"))
                )
                contents = _Copies(
                    shared.outputs, parts, self._caches.trusted if self._caches.of_setup else None
                )
                await in_thread(checkout.folder.hold, contents)
                await checkout.finish_setup(self._isolation.share)

    async def _prepare(
        self, checkout: Checkout, commit: str, tmp: Path, inputs: Inputs, for_checks: bool
    ) -> Prepared:
        plan, tools = await self._plan_for(commit)
        recipe, is_shared = plan.recipe, plan.has_same_setup(self.plan) and tools == self._toolchain
        shared = None
        # A setup on changed inputs has a narrow network, so it must first be known which hosts it needs.
        lacks_hosts = self._attempt.network is not None and not self.reached.is_known
        if (
            recipe.setup
            and self.plan.recipe.setup
            and (is_shared or lacks_hosts or self._shared or self._store.find(self.key))
        ):
            shared = await self._share()
        if shared and shared.failure and is_shared and not recipe.detected:
            message = f"The repository's setup command {for_people(shared.failure, 1000)}"
            raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, "\n".join([message, *self._secrets.notes]))

        layers, caches, is_built = await self._provision(checkout, commit, shared, is_shared, for_checks)
        access = self.access_policy.access(checkout, tmp, plan, tools, caches)
        access = replace(
            access,
            layers=layers,
            env={**access.env, **inputs.env},
            readable=[*access.readable, *inputs.readable],
            writable=[*access.writable, *inputs.writable],
        )
        failure = shared.failure if shared and is_shared else None
        if command := recipe.setup if not is_shared else "" if is_built or failure else recipe.rebuild:
            if not is_shared:
                self._attempt.notice("The work has changed what the setup depends on, so it runs again")
            name = f"setup for {recipe.detected}" if recipe.detected and not is_shared else command
            failure = await self._run_in_place(checkout, access, name, command)
            if failure and self._secrets.rerun_note:
                self._attempt.note(self._secrets.rerun_note)
                failure.output_tail += f"\n{self._secrets.rerun_note}"
        return Prepared(access, failure, is_required=not recipe.detected)

    async def _plan_for(self, commit: str) -> tuple[Plan, toolchain.Toolchain]:
        git, began = self._workdir.git, self._workdir.began
        if commit == began or self.plan.holds_for(await self._workdir.changed(began, commit)):
            return self.plan, self._toolchain
        plan = await asyncio.to_thread(self.plan.for_commit, GitSnapshot(git, commit))
        if not plan.is_trusted:
            return plan, self._toolchain
        select = toolchain.select
        return plan, await asyncio.to_thread(
            select, plan.snapshot, plan.recipe.tools, self.access_policy.operator_checkout
        )

    async def _share(self) -> Environment:
        async with self._sharing:
            if not self._shared:
                recipe, is_ready = self.plan.recipe, self._store.find(self.key)
                if recipe.detected:
                    self._attempt.notice(f"Detected {recipe.detected}")
                if is_ready:
                    self._attempt.notice("Using the prepared environment")
                elif self._store.is_being_made(self.key):
                    self._attempt.notice("Waiting for the setup that another task has begun")
                self._shared = await self._stack.enter_async_context(self._store.use(self.key, self._make))
                if self._attempt.network:
                    self._attempt.network.allow(self._shared.outputs.manifest.hosts)
            return self._shared

    async def _make(self, into: Path) -> Environment:
        """In a checkout of its own, where no task has written."""
        recipe, caches = self.plan.recipe, self._caches.of_setup
        async with (
            self._workdir.fresh_checkout(self._workdir.began) as checkout,
            self._isolation.temporary_folder() as tmp,
        ):
            folder, tree = checkout.folder, checkout.tree
            await in_thread(folder.hold, None)
            (folder.path / "home").mkdir()
            write_copies(self.copies, folder.work)
            await checkout.finish_setup(self._isolation.share)
            access = self.access_policy.access(checkout, tmp, self.plan, self._toolchain, caches)
            name = f"setup for {recipe.detected}" if recipe.detected else recipe.setup
            gate, env = Recording(), {**access.env, **self._secrets.for_setup}
            try:
                async with self._attempt.confine(
                    replace(access, env=env, is_setup=True, gate=gate)
                ) as confinement:
                    ran = await run_command(self._attempt, confinement, name, shell(recipe.setup))
            finally:  # The caches last even if the setup is stopped.
                await self._blank_secrets(*caches.values())
            added, edited = await checkout.additions()
            portable = None if recipe.portable is None else Patterns(recipe.portable)
            added = [path for path in added if path not in self.copies]
            relocates = not access.mount_points
            made = await in_thread(
                outputs.collect, folder, into, tree.base_tree, added, edited, portable, relocates
            )
        await self._blank_secrets(into)
        made.manifest.hosts = gate.hosts
        if not self._attempt.is_automatic:  # A stranger's commit opens no host to other commits' tasks.
            await asyncio.to_thread(self.reached.add, gate.hosts)
        return Environment(made, ran if ran.exit_code else None)

    async def _blank_secrets(self, *folders: Path) -> None:
        if self._secrets.for_setup and (paths := await in_thread(self._secrets.blank_out, folders)):
            names = ", ".join(sorted({path.name for path in paths})[:10])
            self._attempt.note(f"The setup left a secret in {names}. It was blanked out there")

    async def _provision(
        self, checkout: Checkout, commit: str, shared: Environment | None, is_whole: bool, for_checks: bool
    ) -> tuple[list[Layer], Mapping[str, Path], bool]:
        """Returns the layers to mount, the caches, and whether what is built from the source is there too."""
        folder, tree, made = checkout.folder, checkout.tree, shared.outputs if shared else None
        overlays = bool(made or self._caches.of_setup) and await self._isolation.has_overlays()
        big = [] if not made else ["tools", "work"] if is_whole else ["tools"]
        big = [area for area in big if made and made.has(f"{LAYER}/{area}")]
        layers, parts = [], [f"{LAYER}/{area}" for area in big if not overlays]
        if made and overlays:
            layers = [Layer(made.path / LAYER / area, folder.path / area, folder.path) for area in big]
        if made and is_whole and made.has(f"{SMALL}/work"):
            parts.append(f"{SMALL}/work")
        # Agents' checkouts hold the copy too, so that any checkout is ready for any use.
        copied_caches = self._caches.trusted if self._caches.of_setup and not overlays else None
        contents = _Copies(made, tuple(parts), copied_caches) if parts or copied_caches else None
        if contents != folder.contents:
            await in_thread(folder.hold, contents)

        (home := folder.path / "home").mkdir()
        write_copies(self.copies, folder.work)
        tree.withheld, is_built = set(self.copies), True
        tree.ignore(self.copies)
        if made:
            made.link_home(home, None if is_whole or self.plan.recipe.detected else _DOWNLOADS)
        if made and is_whole:
            is_built = commit == checkout.commit and tree.base_tree == made.manifest.tree
            differing = [] if is_built else await made.differing(self._workdir.git, commit)
            if is_built:
                await in_thread(made.copy, f"{BUILT}/work", folder.path)
            await tree.touch(differing, made.manifest.made_at)
            tree.edited_by_setup = made.apply_edits(folder.work, set(differing))
            tree.ignore(made.manifest.added)

        caches = self._caches.of_agents
        if for_checks:
            caches = {
                name: (folder.path / "caches" if overlays else folder.tools / _CACHES) / name
                for name in caches
            }
            for name, path in caches.items():
                path.mkdir(parents=True, exist_ok=True)
                layers += [Layer(self._caches.of_setup[name], path, folder.path)] if overlays else []
        elif made and caches:
            await in_thread(self._caches.share_with_agents, made.path)
        await checkout.finish_setup(self._isolation.share)
        return layers, caches, is_built

    async def _run_in_place(
        self, checkout: Checkout, access: Access, name: str, command: str
    ) -> CheckRun | None:
        """It is the task's own code, so all that it writes goes when the attempt ends."""
        added_before, edited_before = await checkout.additions()
        async with self._attempt.confine(replace(access, is_setup=True)) as confinement:
            ran = await run_command(self._attempt, confinement, name, shell(command))
        added, edited = await checkout.additions()
        new = set(added) - set(added_before)
        checkout.tree.ignore(path for path in new if not outputs.is_empty_folder(checkout.path / path))
        for path in set(edited) - set(edited_before):
            if (checkout.path / path).exists():
                checkout.tree.edited_by_setup[path] = (checkout.path / path).lstat().st_ctime_ns
        return ran if ran.exit_code else None
