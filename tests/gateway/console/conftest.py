import pytest
from playwright.async_api import expect

from tests.gateway.console.browser import chromium, new_context
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def new_page(browser):
    """Opens pages. A script error, a breach of the page's policy or an outside request fails the test."""
    contexts, faults = [], []

    async def make(yard, token=None, **options):
        contexts.append(await new_context(browser, yard, token, **options))
        page, own = await contexts[-1].new_page(), f"http://{yard.http_address}/"
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        return page

    yield make
    for context in contexts:
        await context.close()
    assert not faults


@pytest.fixture
async def page(new_page, tenant):
    """Signed in as the admin."""
    return await new_page(tenant.yard, tenant.yard.token)
