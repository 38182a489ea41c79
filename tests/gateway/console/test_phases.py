"""The console shows and filters by the server's phase."""

import re

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, MergeTaskRequest, PipelineSpec
from tests.gateway.console.pages import audit, button, link, menu, show
from tests.support.calls import echo
from tests.support.played_node import played_node
from tests.support.results import BASE, COMMIT


async def test_a_running_pipeline_is_running_in_every_list_and_count(page, tenant, client):
    await client.call(CreatePipelineRequest(spec=PipelineSpec(goal="Add export", executor="codex")))
    held = await client.submit(echo("Held", approval=True))
    await client.submit(echo("Next", after=[held.id]))
    rows = page.get_by_role("list", name="Tasks").get_by_role("listitem")

    def showing(*texts):
        return expect(rows).to_have_text([re.compile(text) for text in texts])

    await page.goto(f"/panel/{tenant.project}/running")
    await showing("Running.*Add export")
    await expect(link(menu(page), "Running")).to_have_text("Running 1")
    await expect(link(menu(page), "Waiting")).to_have_text("Waiting 3")
    await link(menu(page), "Waiting").click()
    await showing("Blocked.*Next", "Approval.*Held", "Queued.*codex")

    await link(menu(page), "All tasks").click()
    await page.get_by_label("Phase").select_option(label="Running")
    await showing("Running.*Add export")
    await audit(page)

    await show(page, f"/panel/{tenant.project}/tasks?status=completed")
    await expect(page.get_by_role("main")).to_contain_text("No task matches")
    await button(page, "Remove the filter completed").click()
    await expect(rows).to_have_count(4)


async def test_a_preview_is_listed_only_when_a_filter_asks(page, tenant, client):
    async with played_node(tenant, repos=["/repo"]) as node:
        made = await client.submit(TaskSpec(executor="played", prompt="Fix the sum", repo="/repo"))
        await node.finish(await node.take(), result={"commit_sha": COMMIT, "base_sha": BASE})
    await client.call(MergeTaskRequest(id=made.id, into="main", commit_sha=COMMIT, approval=True))
    rows = page.get_by_role("list", name="Tasks").get_by_role("listitem")
    await page.goto(f"/panel/{tenant.project}/tasks")
    await expect(rows).to_have_text([re.compile("Approval"), re.compile("Fix the sum")])
    await page.get_by_role("searchbox").fill("preview")
    await expect(rows).to_have_text([re.compile("Preview")])
