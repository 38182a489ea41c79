from playwright.async_api import expect

from taskyard import Skill
from tests.gateway.console.pages import MARKUP, audit, button, confirm, inert


async def test_an_admin_edits_instructions_and_skills(new_page, tenant, client):
    text = f"{MARKUP} password=hunter2hunter2"
    files = [{"path": "run.sh", "data": b"\xff", "executable": True}]
    await client.set_skill(Skill(name="notes", description="Old", instructions=text, files=files))
    page = await new_page(tenant.yard, tenant.yard.token)
    await page.goto(f"/panel/{tenant.project}/guidance")

    await button(page, "Edit instructions").click()
    await confirm(page, "Save", Markdown=MARKUP)
    await inert(page, page.locator(".instructions"))
    await page.get_by_role("table").get_by_role("button", name="Edit").click()
    await confirm(page, "Save", Description=MARKUP)
    await inert(page, page.get_by_role("table"))
    await button(page, "New skill").click()
    await confirm(page, "Save", Name="release", Description="Cut a release", Markdown="Tag it.")
    await expect(page.get_by_role("table")).to_contain_text("Cut a release")
    await audit(page)

    guidance = await client.guidance()
    assert guidance.instructions == MARKUP
    assert list(guidance.skills) == [
        Skill(name="notes", description=MARKUP, instructions=text, files=files),
        Skill(name="release", description="Cut a release", instructions="Tag it."),
    ]
