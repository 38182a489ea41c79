"""The console's static files: how they are cached and loaded, and what they may not hold."""

import re
from pathlib import Path

import taskyard_gateway

CONSOLE = Path(taskyard_gateway.__file__).with_name("console")


async def test_only_a_file_under_the_current_hash_may_be_kept(page):
    index = await page.request.get("/panel")
    script = re.search(r'src="(/panel/~\w+/main.js)"', await index.text())[1]
    assert "immutable" in (await page.request.get(script)).headers["cache-control"]
    for path in ("/panel", "/panel/main.js", "/panel/~older/main.js", f"{script}.missing"):
        assert (await page.request.get(path)).headers["cache-control"] == "no-cache"


def test_the_page_preloads_what_it_starts_with_and_writes_no_markup():
    def imports(file):
        names = re.findall(r'^import .* from "(.*)";', file.read_text(), re.MULTILINE)
        return {(file.parent / name).resolve() for name in names}

    needed, found = set(), imports(CONSOLE / "main.js")
    while found:
        needed |= found
        found = set().union(*map(imports, found)) - needed
    preloaded = re.findall(r'modulepreload" href="/panel/(.*?)"', (CONSOLE / "index.html").read_text())
    assert {(CONSOLE / name).resolve() for name in preloaded} == needed

    own = [file for file in CONSOLE.rglob("*.js") if file.parent.name != "vendor"]
    assert not [file for file in own if re.search(r"(?i)innerHTML|outerHTML|AdjacentHTML", file.read_text())]
