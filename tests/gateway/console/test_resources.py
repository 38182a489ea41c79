from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1.node_service_pb2 import ConnectRequest
from taskyard.v1.task_pb2 import Evidence, Result
from tests.gateway.console.pages import MARKUP, inert, link, menu, panel
from tests.support.played_node import played_node


async def test_it_shows_what_a_task_used_and_why_a_node_takes_no_work(page, tenant, client):
    async with played_node(tenant) as node:
        task = await client.submit(TaskSpec(executor="played", prompt="Build"))
        evidence = Evidence(peak_memory_bytes=1_500_000_000, cpu_time={"seconds": 125})
        await node.finish(await node.take(), result=Result(evidence=evidence))
        await node.call.write(ConnectRequest(fault=MARKUP))

        await page.goto(f"/panel/{tenant.project}/tasks")
        await link(page.get_by_role("main"), task.spec.prompt).click()
        await panel(page).get_by_text("Details", exact=True).click()
        await expect(panel(page)).to_contain_text("Peak memory1.5 GB")
        await expect(panel(page)).to_contain_text("CPU time2m 5s")
        await link(menu(page), "Nodes").click()
        await expect(page.get_by_role("main")).to_contain_text("Faulty")
        await inert(page, page.get_by_role("main"))
