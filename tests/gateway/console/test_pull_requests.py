"""A task's pull request, with a node and a bridge that the test plays."""

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1 import pull_request_service_pb2 as api
from taskyard.v1 import task_pb2 as tasks
from tests.gateway.console.pages import MARKUP, audit, button, confirm, link, panel
from tests.support.played_node import played_node
from tests.support.results import COMMIT, checked

REPO, URL = "https://forge.test/acme/app", "https://forge.test/acme/app/pulls/7"
LEASE = api.BridgeLease(name="pulls", holder="test")


async def test_the_button_opens_one_and_the_task_shows_how_it_stands(page, tenant, client):
    task = await client.submit(TaskSpec(prompt="Fix it", executor="played", repo=REPO))
    async with played_node(tenant, repos=[REPO]) as node:
        result = checked(tasks.CHECK_VERDICT_VERIFIED)
        await node.finish(await node.take(), result=result, checkpoint=tasks.Checkpoint(commit_sha=COMMIT))
        await client.wait(task.id)
    await page.goto(f"/panel/{tenant.project}/tasks?task={task.id}")
    await button(panel(page), "Open pull request").click()
    await button(dialog := page.get_by_role("dialog"), "Open pull request").click()
    await expect(dialog).to_contain_text("No bridge serves forge.test/acme/app")
    await client.call(api.LeaseBridgeRequest(lease=LEASE, duration={"seconds": 300}, repos=[REPO]))
    await confirm(page, "Open pull request", Title="Round up")

    async def update(**fields):
        (record,) = (await client.call(api.ListPullRequestsRequest(lease=LEASE))).records
        pull = record.pull_request
        assert pull.title == "Round up"
        pull.MergeFrom(tasks.PullRequest(number=7, url=URL, **fields))
        await client.call(
            api.UpdatePullRequestRequest(lease=LEASE, pull_request=pull, version=record.version)
        )

    await update(
        state="PULL_REQUEST_STATE_OPEN", ci="CI_STATE_FAILING", review="REVIEW_STATE_APPROVED", problem=MARKUP
    )
    await expect(link(panel(page), "#7 Open")).to_have_attribute("href", URL)
    for text in ("Failing", "Approved", MARKUP):
        await expect(panel(page)).to_contain_text(text)
    await audit(page)
    await button(panel(page), "Resume pull request").click()
    await expect(panel(page)).not_to_contain_text(MARKUP)
    await update(state="PULL_REQUEST_STATE_MERGED")
    await expect(page.get_by_role("main")).to_contain_text("#7 Merged")
