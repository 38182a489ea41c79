"""Debian's Chromium, kept off the network, for the console's tests and benchmarks."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.programs import need
from tests.support.waiting import PATIENCE

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
DESKTOP = {"width": 1440, "height": 900}
PHONE = {"width": 390, "height": 844}


@asynccontextmanager
async def chromium():
    path = need("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


async def new_context(browser, yard, token=None, **options):
    """A fresh profile, which is signed in if a token is given."""
    options = {"viewport": DESKTOP, "locale": "en-GB", "base_url": f"http://{yard.http_address}"} | options
    context = await browser.new_context(**options)
    context.set_default_timeout(PATIENCE * 1000)
    if token:
        await context.add_init_script("localStorage['page key'] = 'key'")
        answer = await context.request.post("/api/session?page_key=key", data={"token": token})
        assert answer.ok, await answer.text()
    return context
