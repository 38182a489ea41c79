"""What a person sees before approving or merging, with a node that the test plays."""

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest
from tests.gateway.console.pages import MARKUP, audit, button, confirm, inert, link, panel, show
from tests.support.calls import echo
from tests.support.played_node import played_node
from tests.support.results import BASE, COMMIT, START, checked

OFFER = {
    "repos": ["/repo"],
    "executors": [{"name": "taskyard/land", "account": "land"}],
    "features": ["landing"],
}


async def line_of_work(node, assignment, folder):
    """A follow-up's result, whose own step changed only the second file."""
    patches = []
    for name, files in (("line", ["test/sum.test.js", "sum.js"]), ("step", ["sum.js"])):
        hunks = (
            f"diff --git a/{each} b/{each}\n--- a/{each}\n+++ b/{each}\n@@ -1 +1 @@\n-3\n+4\n"
            for each in files
        )
        (folder / f"{name}.patch").write_text("".join(hunks))
        patches.append(await node.upload_patch(assignment, folder / f"{name}.patch"))
    line = {
        "start_sha": START,
        "commits": [
            {"sha": COMMIT, "subject": "Round the sum up", "author": "Ada"},
            {"sha": BASE, "subject": f"Expect {MARKUP}", "author": "Ada"},
        ],
        "commit_count": 2,
        "files_changed": ["sum.js", "test/sum.test.js"],
        "patch_artifact_id": patches[0],
    }
    return checked(tasks.CHECK_VERDICT_CHECKS_CHANGED, line=line, patch_artifact_id=patches[1])


async def test_an_approval_covers_only_what_its_dialog_showed(page, tenant, client):
    held, other = await client.submit_many([echo(each, approval=True) for each in ("Tidy up", "Sweep")])
    await page.goto(f"/panel/{tenant.project}/approval")
    await page.get_by_label("Select all on this page").check()
    await button(page, "Approve 2").click()
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text("Tidy up")
    await client.amend(held.id, f"and drop {MARKUP}")
    await confirm(page, "Approve")
    await expect(page.locator(".toasts")).to_contain_text("Approved 1 of 2 tasks")
    assert [(await client.get(each.id)).decision.approved for each in (held, other)] == [False, True]

    await link(page, "Tidy up").click()
    await button(panel(page), "Approve").click()
    await inert(page, dialog)
    await client.amend(held.id, "and the backups")
    await button(dialog, "Approve").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("admin added 'and the backups'")
    await audit(page)
    await button(dialog, "Back").click()
    await button(panel(page), "Approve").click()
    await expect(dialog).to_contain_text("and the backups")
    await confirm(page, "Approve")
    assert (await client.get(held.id)).decision.approved


async def test_the_verdict_and_the_whole_line_of_work_show_up_to_the_delivery(page, tenant, client, tmp_path):
    task, dialog = panel(page), page.get_by_role("dialog")
    async with played_node(tenant, **OFFER) as node:
        made = await client.submit(TaskSpec(executor="played", prompt="Fix the sum", repo="/repo"))
        assignment = await node.take()
        await node.finish(assignment, result=await line_of_work(node, assignment, tmp_path))

        await page.goto(f"/panel/{tenant.project}/tasks?task={made.id}&tab=checks")
        await expect(page.get_by_role("list", name="Tasks")).to_contain_text("Checks changed")
        for told in ("test/sum.test.js", "expected 3, got 4", "Flaky"):
            await expect(task).to_contain_text(told)
        await audit(page)
        await link(task, "Diff").click()
        await expect(task).to_contain_text("2 files")
        await inert(page, task.get_by_role("list", name="Commits"))
        await audit(page)
        await button(task, "Last step").click()
        await expect(task).to_contain_text("1 file")
        await expect(task).not_to_contain_text("sum.test.js")
        await button(task, "Merge").click()
        await expect(dialog).to_contain_text("2 commits and 2 changed files")
        await button(dialog, "Back").click()

        delivery = (await client.call(MergeTaskRequest(id=made.id, into="main", commit_sha=COMMIT))).task
        await client.approve(delivery.id)
        assignment = await node.take()
        hold = tasks.Failure(code=tasks.FAILURE_CODE_APPROVAL_NEEDED, message="It changes the checks")
        await node.finish(assignment, result=await line_of_work(node, assignment, tmp_path), failure=hold)

    await show(page, f"/panel/{tenant.project}/approval?task={delivery.id}&tab=diff")
    await expect(task).to_contain_text("main would gain 2 commits")
    await expect(task).to_contain_text("sum.test.js")
    await button(task, "Approve").click()
    for told in ("It changes the checks", "main gains 2 commits and 2 changed files", "expected 3, got 4"):
        await expect(dialog).to_contain_text(told)
    await audit(page)
