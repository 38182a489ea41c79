"""Models, attachments and candidates in the console."""

from playwright.async_api import expect

from tests.gateway.console.pages import audit, button
from tests.support.repos import make_repo

PAINT = "cat $TASKYARD_ATTACHMENTS/colour.txt > a.txt; echo $0 >> a.txt"


async def test_the_form_makes_candidates_and_the_page_picks_one(page, tenant, client, tmp_path):
    repo = make_repo(tmp_path / "repo")
    executors = (
        f'[executors.{name}]\nkind = "cmd"\nargv = ["/bin/sh", "-c", "{PAINT}", "{name}"]\n'
        for name in ("matt", "gloss")
    )
    tenant.start_node(f'repos = ["{repo}"]\n{"".join(executors)}')
    await page.goto(f"/panel/{tenant.project}/new")
    for label, text in {
        "Prompt": "Paint",
        "Executor": "matt, gloss",
        "Repository": repo,
        "Best of": 2,
    }.items():
        await page.get_by_label(label, exact=True).fill(str(text))
    file = {"name": "colour.txt", "mimeType": "text/plain", "buffer": b"teal\n"}
    await page.get_by_label("Attachments").set_input_files([file])
    await button(page, "Submit task").click()

    panel = page.get_by_role("complementary", name="Task")
    await expect(panel).to_contain_text("2 of 2 candidates passed")
    first, second = (page.get_by_role("region", name=f"Candidate {number}") for number in (1, 2))
    await expect(first).to_contain_text("teal")
    await expect(second).to_contain_text("gloss")
    await audit(page)
    await button(second, "Pick").click()
    await expect(second).to_contain_text("Winner")
    await expect(button(first, "Pick")).to_have_count(0)


async def test_the_page_shows_the_model_that_the_form_chose(page, tenant):
    await page.goto(f"/panel/{tenant.project}/new")
    for label, text in {"Prompt": "Think", "Executor": "codex", "Model": "big", "Effort": "high"}.items():
        await page.get_by_label(label, exact=True).fill(text)
    await button(page, "Submit task").click()
    await expect(page.get_by_role("complementary", name="Task")).to_contain_text("big, high effort")
