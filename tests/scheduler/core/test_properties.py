"""Random commands, clock jumps, node losses and restarts, with the promises checked after each commit."""

import pytest

from taskyard_scheduler.core.model.record import COMPLETED
from tests.scheduler.core.storm import Storm
from tests.support.simulation import Simulation

STEPS = 400


def snapshot(state):
    return {
        "tasks": {
            seq: (
                task.id,
                task.scheduling.encoded,
                *task.changed_row()[:-4],
                task.noted,
                bool(task.lane or task.wake_at),
            )
            for seq, task in state.tasks.items()
        },
        "waiting": state.waiting_on,
        "keys": {(project.name, key): task.id for (project, key), task in state.queue.key_holders.items()},
        "projects": {
            name: (
                each.counts,
                each.awaiting_approval,
                each.totals.dependency_failures,
                each.usage_today(state.now),
            )
            for name, each in state.projects.items()
        },
        "nodes": {
            id: (set(node.running), node.abilities, node.takes_work) for id, node in state.nodes.items()
        },
        "accounts": {
            name: (each.running, each.parked, each.probing)
            for name, each in state.accounts.items()
            if each.running or each.parked
        },
        "sequences": (state.last_task, state.last_event),
    }


@pytest.mark.parametrize("seed", range(8))
async def test_promises_hold_under_random_commands_and_faults(store, seed):
    sim = Simulation(store, seed)
    storm = Storm(sim, seed)
    await storm.begin()
    sim.autocommit = False
    for step in range(STEPS):
        await storm.step()
        if storm.chance(0.5) or step % 25 == 0:
            await sim.commit()
            await sim.commit()  # Slots that a cancel has freed are claimed one batch later.
            storm.check_memory()
            await storm.check_history()
        if step % 25 == 0:
            await storm.check_phases()
            live, reloaded = snapshot(sim.state), snapshot(await sim.load())
            for part in live:
                assert reloaded[part] == live[part], part

    await sim.commit()
    for node in sim.nodes:
        await node.disconnect()
    await storm.calm_down()
    await storm.check_history()
    assert not sim.state.tasks, "everything drains once faults stop"
    assert not sim.state.waiting_on and not sim.state.dependents and not sim.state.queue.key_holders
    counts = [sum(project.counts[status] for project in sim.state.projects.values()) for status in range(6)]
    assert sum(counts) == sim.state.last_task - sim.state.first_task + 1 >= len(storm.submitted)
    assert counts[COMPLETED] == len(storm.completed) > 10
