"""A pipeline from the form to the branch, with a real agent and a scripted model."""

import re

from playwright.async_api import expect

from tests.gateway.console.pages import MARKUP, audit, button, confirm, inert, link, panel
from tests.support.agents import executor_config
from tests.support.model_server import say, shell
from tests.support.repos import git, make_repo


async def test_a_plan_is_edited_approved_followed_and_merged(page, tenant, model, tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "release")
    subtasks = [
        {"name": name, "prompt": "Do it", "executor": "codex", "needs": [], "after": after}
        for name, after in ((MARKUP, []), ("needless", [MARKUP]))
    ]
    model.on("Split the goal into subtasks", say({"subtasks": subtasks}))
    model.on("Write the export", shell("echo done > export.txt"), say(f"Wrote {MARKUP}"))
    model.on("Answer with only a JSON object", say({"comments": MARKUP, "verdict": "approve"}))
    tenant.start_node(f'repos = ["{repo}"]\n' + executor_config("codex", model), wait=False)

    await page.goto(f"/panel/{tenant.project}/pipelines")
    main = page.get_by_role("main")
    await link(main, "New pipeline").click()
    await page.get_by_label("Goal").fill(f"Add {MARKUP}")
    await page.get_by_label("Executor").fill("codex")
    await page.get_by_label("Repository").fill(str(repo))
    await page.get_by_label("Wait for approval of the plan").check()
    await button(page, "Start pipeline").click()

    await link(main, "the plan").click()
    await button(main, "Remove").last.click()
    await confirm(page, "Remove")
    await expect(main).to_contain_text("Version 2 of the plan")
    await button(main, "Edit").click()
    await confirm(page, "Save", Prompt="Write the export")
    await expect(main).to_contain_text("Version 3 of the plan")
    await button(main, "Approve the plan").click()
    await confirm(page, "Approve")

    await link(main, "Graph").click()
    graph = page.get_by_role("region", name="Graph")
    states = [re.compile(each) for each in ("PlanCompleted", "Approved.*workreview", "MergeCompleted")]
    await expect(graph.get_by_role("listitem")).to_have_text(states)
    await inert(page, graph)
    await link(graph, "work 1").click()
    await expect(panel(page)).to_contain_text(f"Wrote {MARKUP}")
    await audit(page)
    for part in ("Steps", "Conversation"):
        await link(page.get_by_role("navigation", name="Parts of the pipeline"), part).click()
        await expect(main).to_contain_text(f"Wrote {MARKUP}")
        await inert(page, main)

    await link(main, "Details").click()
    await link(panel(page), "Diff").click()
    await expect(panel(page)).to_contain_text("export.txt")
    await button(panel(page), "Merge").click()
    await confirm(page, "Merge", Into_branch="release")
    await expect(panel(page).get_by_role("heading", level=2)).to_contain_text("release")
    await expect(panel(page).locator(".bar")).to_contain_text("Completed")
    assert git(repo, "show", "release:export.txt") == "done"
