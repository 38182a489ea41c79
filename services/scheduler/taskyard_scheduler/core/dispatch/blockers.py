"""Why a pending task has not started, and what would let it."""

import difflib
import heapq
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache, partial

from taskyard._support.times import seconds, timestamp
from taskyard.errors import quoted
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.fleet_service_pb2 import NODE_MODE_ACTIVE
from taskyard.v1.task_pb2 import Blocker, BlockerKind
from taskyard_common.features import NARROW_NETWORK, OPEN_NETWORK
from taskyard_common.landing import PREVIEW_EXECUTOR
from taskyard_common.pipelines import LAND_EXECUTOR, OWN_PREFIX, PUSH_EXECUTOR
from taskyard_scheduler.core.dispatch.model_blockers import has_model, no_model
from taskyard_scheduler.core.model import phases
from taskyard_scheduler.core.model.accounts import Account
from taskyard_scheduler.core.model.nodes import FILTERS, Abilities, Node
from taskyard_scheduler.core.model.project import DAY, Project
from taskyard_scheduler.core.model.queue import first_open_tier
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import Requirement
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.feature import hooks
from taskyard_scheduler.core.tasks import versions
from taskyard_scheduler.core.tasks.budgets import spending

MOST_NAMED = 20


class Explainer:
    """Explains tasks as of one moment, and looks over the fleet only once for each requirement."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._fleet_blocker = cache(partial(fleet_blocker, state))

    def blockers(self, task: TaskRecord) -> Iterator[Blocker]:
        """All that holds the task up. Never empty: with nothing else in its way, it waits for a slot."""
        state, facts = self._state, phases.facts_of(self._state, task)
        own: list[Blocker] = []
        for wait in phases.WAITS:
            if not wait.applies(facts):
                continue
            if wait is phases.STEPS:  # It needs no node, so nothing below can hold it up.
                yield from own
                for explain in hooks(state).explain_steps:
                    yield from explain(state, task, self.blockers)
                return
            if wait in (phases.CANDIDATES, phases.PICK):
                yield from own
                for explain in hooks(state).explain_candidates:
                    yield from explain(state, task, self.blockers)
                return
            own.append(_DESCRIPTIONS[wait](state, task))
        own += (*_key_blockers(state, task), *project_blockers(state, task.project))
        yield from own
        fleet = self._fleet_blocker(task.project, task.requirement)
        if not own or fleet.kind != tasks.BLOCKER_KIND_SLOTS:
            yield fleet


def _blocker(kind: BlockerKind.ValueType, message: str, remedy: str, until: float = 0.0) -> Blocker:
    return Blocker(kind=kind, message=message, remedy=remedy, until=timestamp(until) if until else None)


def _clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _listed(names: Iterable[str]) -> str:
    unique = sorted(set(names))
    more = f" and {len(unique) - 5} more" if len(unique) > 5 else ""
    return ", ".join(unique[:5]) + more


def _approval(state: State, task: TaskRecord) -> Blocker:
    reason = task.noted.hold_reason or task.scheduling.fields.approval_reason
    version = f" --version {number}" if (number := versions.current(task)) > 1 else ""
    remedy = f"Run `taskyard approve {task.short_id}{version}` or `taskyard reject {task.short_id}`"
    return _blocker(phases.APPROVAL.blocker, f"It needs approval{reason and ': '}{reason}", remedy)


def question_blocker(state: State, task: TaskRecord) -> Blocker:
    question = task.noted.task.question
    is_own, due = question.task_id == task.id, seconds(question.expires_at)
    message = f"{'It' if is_own else f'Task {question.task_id[:8]}'} asks {quoted(question.text, 300)}"
    remedy = f"Run `taskyard answer {task.short_id} TEXT`" + f" by {_clock(due)}" * (due > state.now)
    blocker = _blocker(phases.QUESTION.blocker, message, remedy)
    blocker.task_ids.extend([] if is_own else [question.task_id])
    return blocker


def _dependency(state: State, task: TaskRecord) -> Blocker:
    unmet = state.waiting_on[task.seq]
    first = [state.tasks[seq] for seq in heapq.nsmallest(MOST_NAMED, unmet) if seq in state.tasks]
    more = f" and {len(unmet) - 3} more" if len(unmet) > 3 else ""
    message = f"It waits for {', '.join(each.short_id for each in first[:3])}{more}"
    remedy = "It starts when they have completed"
    if asking := next((each.short_id for each in first if each.has_question), ""):
        message += f", and {asking} has a question"
        remedy = f"Read it with `taskyard get {asking}`, then run `taskyard answer {asking} TEXT`"
    blocker = _blocker(phases.DEPENDENCY.blocker, message, remedy)
    blocker.task_ids.extend(each.id for each in first)
    return blocker


def _start_time(state: State, task: TaskRecord) -> Blocker:
    if task.noted.task.candidates.task_ids:
        message, remedy = "Its cancelled candidates are saving their work", "It starts once that is done"
        return _blocker(phases.START_TIME.blocker, message, remedy, task.wake_at)
    remedy = f"It starts at {_clock(task.wake_at)}"
    return _blocker(phases.START_TIME.blocker, "Its start time has not come", remedy, task.wake_at)


def _backoff(state: State, task: TaskRecord) -> Blocker:
    if (node := state.nodes.get(task.node_id)) and task.token in node.parting:
        message, remedy = "The run that was cancelled is saving its work", "It starts once that is done"
        return _blocker(phases.BACKOFF.blocker, message, remedy, task.wake_at)
    message = f"Attempt {task.attempts} of {task.scheduling.max_attempts} failed"
    remedy = f"It is tried again at {_clock(task.wake_at)}"
    return _blocker(phases.BACKOFF.blocker, message, remedy, task.wake_at)


_DESCRIPTIONS = {
    phases.APPROVAL: _approval,
    phases.QUESTION: question_blocker,
    phases.DEPENDENCY: _dependency,
    phases.START_TIME: _start_time,
    phases.BACKOFF: _backoff,
}


def _key_blockers(state: State, task: TaskRecord) -> Iterator[Blocker]:
    if holder := state.queue.key_holder(task):
        message = f"Task {holder.short_id} has the concurrency key {quoted(task.scheduling.concurrency_key)}"
        if task.noted.step.stage == tasks.STAGE_DELIVER:
            message = f"Task {holder.short_id} is ahead of it in the branch's merge queue"
        blocker = _blocker(tasks.BLOCKER_KIND_CONCURRENCY_KEY, message, "It can start when that task ends")
        blocker.task_ids.append(holder.id)
        yield blocker


def project_blockers(state: State, project: Project) -> Iterator[Blocker]:
    if project.over_budget(state.now):
        used = spending(project.stored.settings.daily_budget, project.usage_today(state.now))
        remedy = "Wait for midnight UTC, or raise the daily budget with `taskyard project set`"
        midnight = (state.now // DAY + 1) * DAY
        yield _blocker(
            tasks.BLOCKER_KIND_BUDGET, f"Today project {project.name} has used {used}", remedy, midnight
        )
    if project.at_cap:
        message = f"Project {project.name} is at its cap of {project.max_running} running tasks"
        remedy = "Wait for one to end, or raise the cap with `taskyard project set`"
        yield _blocker(tasks.BLOCKER_KIND_PROJECT_CAP, message, remedy)


def fleet_blocker(state: State, project: Project, wanted: Requirement) -> Blocker:
    nodes = state.nodes_called(wanted.node, project.name) if wanted.node else state.nodes.values()
    serving = [node for node in nodes if not node.stored.gone and node.abilities.serves(project.name)]
    if not serving and wanted.node:
        remedy = "Start it, or choose another with `taskyard assign`"
        return _blocker(tasks.BLOCKER_KIND_NO_NODE, f"Node {quoted(wanted.node)} is not online", remedy)
    if not serving:
        message = f"No node is online for project {project.name}"
        return _blocker(tasks.BLOCKER_KIND_NO_NODE, message, "Start one with `taskyard node`")
    tests = _tests(wanted)
    for fits, complain in tests:
        fitting = [node for node in serving if fits(node)]
        if not fitting and complain is _none_active and (faulty := [node for node in serving if node.fault]):
            return _node_fault(faulty)
        if not fitting:
            away = (node for node in nodes if _is_away(node) and node.abilities.serves(project.name))
            message, remedy = complain(serving)
            # The last test is whether it takes work.
            if able := [each.name or each.id for each in away if all(fit(each) for fit, _ in tests[:-1])]:
                message += f". Offline, but able to run it: {_listed(able)}"
                remedy = f"Start that node again. Or else: {remedy}"
            return _blocker(tasks.BLOCKER_KIND_NO_NODE, message, remedy)
        serving = fitting
    if project.guidance:
        guided = [
            node
            for node in serving
            if any(name in node.accounts and name not in node.abilities.unguided for name in wanted.executors)
        ]
        if not guided:
            message = "No node that could run it has the feature 'guidance', which this project needs"
            remedy = f"Upgrade Taskyard on one of them: {_listed(node.name or node.id for node in serving)}"
            return _blocker(tasks.BLOCKER_KIND_NO_NODE, message, remedy)
        serving = guided
    return _capacity_blocker(state, wanted, serving)


_Test = tuple[Callable[[Node], bool], Callable[[list[Node]], tuple[str, str]]]


def _tests(wanted: Requirement) -> list[_Test]:
    """What a node must have, each with what to say when none of those that got this far has it."""
    executor = quoted(wanted.executors[0])

    def no_executor(nodes: list[Node]) -> tuple[str, str]:
        if wanted.executors[0] == PUSH_EXECUTOR:
            return "No online node may push", "Add `push` credentials to a node's [repositories] table"
        if wanted.executors[0] == LAND_EXECUTOR:
            remedy = "Start a node with the repository in its `repos`, and see `taskyard doctor` there"
            return "No online node can land commits in a repository on its disk", remedy
        if wanted.executors[0] == PREVIEW_EXECUTOR:
            remedy = "Start or upgrade a node with the repository in its `repos`"
            return "No online node can work out what a merge would bring", remedy
        offered = {name for node in nodes for name in node.accounts if not name.startswith(OWN_PREFIX)}
        close = difflib.get_close_matches(wanted.executors[0], offered, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else "Add it to a node's config"
        return f"No online node has the executor {executor} (on offer: {_listed(offered) or 'none'})", remedy

    def no_capability(nodes: list[Node]) -> tuple[str, str]:
        lacking = min((wanted.needs - node.abilities.capabilities for node in nodes), key=len)
        message = f"No node with {executor} has the capability {_listed(map(quoted, lacking))}"
        return message, "Add it to `capabilities` in the config of a node that has it"

    def no_feature(nodes: list[Node]) -> tuple[str, str]:
        lacking = min((wanted.features - node.abilities.features for node in nodes), key=len)
        if lacking == {OPEN_NETWORK}:
            return (
                "No node that could run it permits --network open",
                "Submit it without, or see `open_network` in a node's config",
            )
        if lacking == {NARROW_NETWORK}:
            return (
                "No node that could run it can enforce --network narrow",
                'Start an up-to-date node with isolation = "sandbox"',
            )
        message = f"No node that could run it has the feature {_listed(map(quoted, lacking))}"
        return message, f"Upgrade Taskyard on one of them: {_listed(node.name or node.id for node in nodes)}"

    def no_repo(nodes: list[Node]) -> tuple[str, str]:
        message = f"No node with {executor} may touch the repository {quoted(wanted.repos[0], 200)}"
        return message, "Add it to `repos` in a node's config, or start a node in a folder above it"

    def no_checks(nodes: list[Node]) -> tuple[str, str]:
        message = f"No node with {executor} will run the check {_listed(map(quoted, wanted.checks))}"
        return message, "Use a sandboxed node, or name the check under [checks] in the node's config"

    complaints = {
        Abilities.has_capabilities: no_capability,
        Abilities.has_repo: no_repo,
        Abilities.has_checks: no_checks,
        Abilities.has_features: no_feature,
    }

    def filter_test(passes: Callable[[Abilities, Requirement], bool]) -> Callable[[Node], bool]:
        return lambda node: passes(node.abilities, wanted)

    return [
        (lambda node: any(name in node.accounts for name in wanted.executors), no_executor),
        *((filter_test(passes), complaints[passes]) for passes in FILTERS),
        (partial(has_model, wanted), partial(no_model, wanted)),
        (lambda node: node.takes_work, _none_active),
    ]


def _is_away(node: Node) -> bool:
    return node.stored.gone and node.stored.node.mode == NODE_MODE_ACTIVE


def _none_active(nodes: list[Node]) -> tuple[str, str]:
    message = f"Its nodes are cordoned, drained or leaving: {_listed(node.name or node.id for node in nodes)}"
    return message, "Run `taskyard nodes resume NODE`, or start another"


def _node_fault(nodes: list[Node]) -> Blocker:
    more = f", nor do {len(nodes) - 1} more" if len(nodes) > 1 else ""
    message = f"Node {nodes[0].name or nodes[0].id} takes no work{more}. {nodes[0].fault}"
    remedy = "Fix that on the node, which then returns by itself, or start another"
    return _blocker(tasks.BLOCKER_KIND_NODE_FAULT, message, remedy)


def _capacity_blocker(state: State, wanted: Requirement, nodes: list[Node]) -> Blocker:
    pools = dict.fromkeys(node.pool for node in nodes if node.pool is not None)
    tiers = [
        (name, {pool: pool.accounts[name] for pool in pools if pool.runs(name, wanted)})
        for name in wanted.executors
    ]
    if tier := first_open_tier(tiers):
        usable = [account for account in tier[1].values() if not account.closed]
        if all(account.at_cap for account in usable):
            message = f"Account {usable[0].name} is at its cap of {usable[0].max_running} running tasks"
            remedy = "Wait for one to end, or raise the cap with `taskyard account`"
            return _blocker(tasks.BLOCKER_KIND_ACCOUNT_CAP, message, remedy)
        return _no_slot([node for node in nodes if node.pool in tier[1]])
    if closed := [account for _, accounts in tiers for account in accounts.values()]:
        return _quota(min(closed, key=lambda account: seconds(account.stored.parked_until)))
    node = nodes[0]
    parked = next(each for each in node.stored.node.parked_executors if each.executor in wanted.executors)
    message = f"The login of {parked.executor} was refused on node {node.name or node.id}: {parked.message}"
    remedy = f"Renew it there, then run `taskyard nodes resume {node.id}`"
    return _blocker(tasks.BLOCKER_KIND_CREDENTIAL, message, remedy, seconds(parked.until))


def _no_slot(nodes: list[Node]) -> Blocker:
    online = [node for node in nodes if node.connection is not None]
    if not online:
        message = f"Its nodes are out of touch: {_listed(node.name or node.id for node in nodes)}"
        return _blocker(tasks.BLOCKER_KIND_SLOTS, message, "It starts when one reconnects")
    busy, slots = sum(node.busy_slots for node in online), sum(node.slots for node in online)
    if busy < slots:
        message = f"Its nodes have not asked for work: {_listed(node.name or node.id for node in online)}"
        return _blocker(tasks.BLOCKER_KIND_SLOTS, message, "It starts when one asks")
    message = f"It waits for a slot: {busy} of the {slots} that could run it are busy"
    return _blocker(
        tasks.BLOCKER_KIND_SLOTS, message, "Wait, add a node, or raise `slots` in a node's config"
    )


def _quota(account: Account) -> Blocker:
    if account.probe is not None:
        message = f"One task is testing whether account {account.name} works again"
        return _blocker(tasks.BLOCKER_KIND_QUOTA, message, "It can start when that task gets through")
    until = seconds(account.stored.parked_until)
    message = f"Account {account.name} has met a limit or an outage: {account.stored.message}"
    remedy = f"It is tried again at {_clock(until)}; `taskyard account resume {account.name}` tries sooner"
    return _blocker(tasks.BLOCKER_KIND_QUOTA, message, remedy, until)
