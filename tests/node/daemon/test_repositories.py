"""A node tells of the repositories on its disk."""

from tests.support.repos import git, make_repo
from tests.support.waiting import eventually


async def test_it_offers_those_that_it_may_touch_with_their_branches(tenant, client, tmp_path):
    app = make_repo(tmp_path / "code [1]/app")
    git(app, "switch", "--create", "topic")
    git(app.parent, "clone", "--bare", app, "bare.git")
    git(app, "remote", "add", "origin", "https://me:secret@git.test/app")
    (app.parent / "notes").mkdir()
    make_repo(tmp_path / "private")
    tenant.start_node(f'repos = ["{app.parent}", "{app.parent}/*"]\n[executors.echo]\nkind = "echo"')

    async def offered():
        return {each.path: (each.remote, each.head, *each.branches) async for each in client.repositories()}

    branches = ("topic", "topic", "main")
    assert await eventually(offered, "the list") == {
        str(app): ("https://git.test/app", *branches),
        f"{app.parent}/bare.git": (str(app), *branches),
    }
