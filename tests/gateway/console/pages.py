"""What the console's tests do to a page again and again."""

from playwright.async_api import expect

from tests.support.programs import TOOLS, missing

MARKUP = "<img src=x onerror=alert(1)><i id=planted>"
AXE = TOOLS / "node_modules/axe-core/axe.min.js"
_AUDIT = """async () => {
  const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
  return violations.filter((each) => ["serious", "critical"].includes(each.impact))
    .map((each) => `${each.id}: ${each.nodes[0].html} ${each.nodes[0].failureSummary}`);
}"""


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name)


def panel(page):
    return page.get_by_role("complementary", name="Task")


def menu(page):
    return page.get_by_role("navigation", name="Main")


async def confirm(page, verb, **fields):
    """Fill in the open dialog by its labels, and send it."""
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        await dialog.get_by_label(label.replace("_", " ")).first.fill(value)
    await button(dialog, verb).click()
    await expect(button(dialog, verb)).to_be_hidden()


async def show(page, address):
    """Go to another view as the Back button would, which costs far less than loading the page again."""
    await page.evaluate(
        "(url) => { history.pushState(null, '', url); dispatchEvent(new PopStateEvent('popstate')); }",
        address,
    )


async def inert(page, within):
    await expect(within).to_contain_text(MARKUP)
    await expect(page.locator("#planted, img[src=x]")).to_have_count(0)


async def audit(page):
    """axe finds nothing serious, and nothing sticks out sideways."""
    if not AXE.exists():
        missing("axe-core is not installed")
    if await page.evaluate("typeof axe") == "undefined":
        await page.evaluate(AXE.read_text())
    faults = await page.evaluate(_AUDIT)
    assert not faults, (page.url, faults)
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
