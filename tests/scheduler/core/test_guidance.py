from taskyard.v1 import guidance_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard.v1.task_service_pb2 import AMEND_DELIVERY_LIVE

AGENT = ExecutorOffer(name="agent", amend=AMEND_DELIVERY_LIVE)


def skill(name, size=0):
    return api.SetSkillRequest(skill=api.Skill(name=name, files=[api.SkillFile(path="a", data=bytes(size))]))


async def test_a_guided_projects_agents_wait_for_a_node_with_the_feature(sim):
    task = await sim.submit(executor="agent")
    await sim.call(api.SetInstructionsRequest(instructions="Be brief"))
    old = await sim.add_node("old", slots=5, executors=[AGENT, "echo"])
    command = await sim.submit()
    assert old.tasks == [command]
    assert "'guidance'" in (await sim.blocker(task)).message

    await sim.restart()
    await old.connect(reconnected=True)
    assert old.tasks == [command]
    new = await sim.add_node("new", executors=[AGENT], features=["guidance"])
    waiting = await sim.submit(executor="agent")
    assert (new.tasks, old.tasks) == ([task], [command])

    await sim.call(api.SetInstructionsRequest())
    assert old.tasks == [command, waiting]


async def test_a_skill_past_the_limits_changes_nothing(sim):
    version = (await sim.call(skill("big", 2 << 20))).version
    assert "the limit is" in (await sim.refusal(skill("more", 2 << 20))).message
    assert (await sim.call(api.GetGuidanceRequest())).guidance.version == version
    assert (await sim.call(skill("big"))).version != version

    for number in range(99):
        await sim.call(skill(f"skill-{number}"))
    assert "at most 100" in (await sim.refusal(skill("last"))).message
    assert "No skill" in (await sim.refusal(api.DeleteSkillRequest(name="last"))).message
