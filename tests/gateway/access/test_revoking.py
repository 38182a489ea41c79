"""What a revocation must not leave behind, or take away."""

import pytest
from playwright.async_api import expect

from taskyard.errors import TaskyardError
from taskyard.v1 import access_service_pb2 as access
from tests.cli.shell import Shell
from tests.gateway.access.cast import mint
from tests.gateway.console.browser import chromium, new_context
from tests.gateway.console.pages import button, confirm


async def test_the_last_system_admin_is_not_locked_out(new_yard):
    yard = new_yard().start()
    async with yard.client() as first:
        with pytest.raises(TaskyardError, match="last system admin"):
            await first.call(access.RevokeTokenRequest(id="admin"))
        await first.call(access.SetPrincipalRequest(name="root", system_admin=True))
        second = await mint(first, "admin", principal="root", all_workspaces=True)
        with pytest.raises(TaskyardError, match="last system admin"):
            await first.call(access.RevokeTokenRequest(id="admin", with_made=True))
        await first.call(access.RevokeTokenRequest(id="admin"))
    async with yard.client(token=second.secret) as last:
        for change in ({"is_active": False}, {"system_admin": False}):
            with pytest.raises(TaskyardError, match="last system admin"):
                await last.call(access.SetPrincipalRequest(name="root", **change))


@pytest.mark.parametrize("with_made", [False, True])
async def test_tokens_that_a_leaver_made_are_listed_and_end_by_choice(tenant, client, with_made):
    name, here = f"leaver-{tenant.project}-{with_made:d}", {"projects": [tenant.project]}
    await client.call(access.SetMemberRequest(principal=name, role=access.ROLE_ADMIN))
    secret, made = (await mint(client, "admin", principal=name, **here)).secret, []
    for _ in range(2):
        async with tenant.client(token=secret) as maker:
            made.append(await mint(maker, "admin", **here))
        secret = made[-1].secret
    said = tenant.cli("member", "remove", name, *["--with-made"] * with_made)
    tokens = {each.id: each for each in (await client.call(access.ListTokensRequest())).tokens}
    for token in (each.token for each in made):
        assert token.id in (said.stdout if with_made else said.stderr)
        assert tokens[token.id].is_active is not with_made


async def test_tokens_that_a_token_made_are_listed_and_end_by_choice(tenant, client):
    async def chain(name):
        made, secret = [], None
        for link in (name, f"{name}-child", f"{name}-grandchild"):
            async with tenant.client(**({"token": secret} if secret else {})) as maker:
                made.append(
                    await mint(maker, "admin", name=f"{link} {tenant.project}", projects=[tenant.project])
                )
            secret = made[-1].secret
        return [each.token for each in made]

    async def working():
        tokens = (await client.call(access.ListTokensRequest())).tokens
        return {each.id for each in tokens if each.is_active and each.projects == [tenant.project]}

    others = await working()
    ann, namesake = await chain("ann"), await chain("ann")
    warning = tenant.cli("token", "revoke", ann[0].id).stderr
    assert all(each.id in warning for each in ann[1:]) and "--with-made" in warning
    tenant.cli("token", "revoke", ann[0].id, "--with-made")
    assert await working() - others == {each.id for each in namesake}

    async with chromium() as browser:
        page = await (await new_context(browser, tenant.yard, tenant.yard.token)).new_page()
        await page.goto(f"/panel/{tenant.project}/tokens")
        named = page.get_by_text(namesake[0].name, exact=True)
        await button(page.get_by_role("row").filter(has=named), "Revoke").click()
        await confirm(page, "Revoke")
        await expect(page.get_by_role("dialog")).to_contain_text("ann-grandchild")
        await confirm(page, "Revoke these too")
    assert await working() == others


async def test_a_token_is_never_shown_with_more_than_its_role_leaves(tenant, client):
    name = f"sam-{tenant.project}"
    await client.call(access.SetMemberRequest(principal=name, role="ROLE_MEMBER"))
    with pytest.raises(TaskyardError, match="no write permission"):
        await mint(client, "write", principal=name, projects=[tenant.project])

    await client.call(access.SetMemberRequest(principal=name, role="ROLE_WRITER"))
    id = (await mint(client, "write", principal=name, projects=[tenant.project])).token.id
    await client.call(access.SetMemberRequest(principal=name, role="ROLE_MEMBER"))
    (row,) = (line for line in tenant.cli("token", "list").stdout.splitlines() if id in line)
    assert "read (given write)" in row


def test_up_gives_its_node_a_new_token_once_the_first_is_revoked(tmp_path):
    with Shell(tmp_path, {"TASKYARD_NODE_ISOLATION": "host"}) as shell:
        up = shell.up().wait_for('"event": "ready"')
        before, revoked = up.services(), (shell.home / "secrets/node_token").read_text()
        shell.run("token", "revoke", "node")
        up.wait_for("node token replaced")
        assert shell.run("run", "--executor", "echo", "Hello").stdout == "Hello\n"
        assert all(up.services()[role] == before[role] for role in ("scheduler", "gateway"))
        assert (shell.home / "secrets/node_token").read_text() != revoked

        up.process.terminate()
        assert up.wait() == 0
        assert "ignored" not in shell.up().wait_for('"event": "ready"').output()
