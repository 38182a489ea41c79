"""Signing in through a real OpenID Connect provider, in the console and with `taskyard login`."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from playwright.async_api import expect

from taskyard.errors import TaskyardError
from taskyard.home import Home
from taskyard.v1 import access_service_pb2 as access
from taskyard_common.console import console_url
from tests.cli.shell import Shell
from tests.gateway.console.browser import chromium, new_context
from tests.gateway.console.pages import audit, button, confirm, link, menu
from tests.support.calls import echo
from tests.support.programs import ROOT, TOOLS, missing, need
from tests.support.waiting import eventually
from tests.support.yard import Service, Yard, free_port

LIBRARY = TOOLS / "node_modules/oidc-provider/lib/index.js"


class Team:
    def __init__(self, yard, people):
        self.yard, self._people, self.url = yard, people, f"http://{yard.http_address}"

    def enrol(self, account, **claims):
        known = json.loads(self._people.read_text())
        draft = self._people.with_suffix(".draft")
        draft.write_text(json.dumps(known | {account: {"email": f"{account}@Acme.test", **claims}}))
        draft.replace(self._people)

    def browse(self, http, account, url="/api/session/oidc"):
        """Fill in the provider's forms, and give the address that the browser is sent back to."""
        response = http.get(url)
        while True:
            if not response.is_redirect:
                action, prompt = re.search(
                    r'action="(.+?)".*?name="prompt" value="(\w+)"', response.text, re.S
                ).groups()
                response = http.post(action, data={"prompt": prompt, "login": account, "password": "any"})
            elif re.search("(#|/\\?)(code|refused)=", location := response.headers["location"]):
                return location
            else:
                response = http.get(response.url.join(location))

    def sign_in(self, account):
        """Their role in each project, or why they were refused."""
        with httpx.Client(base_url=self.url) as http:
            outcome = parse_qs(urlsplit(self.browse(http, account)).fragment)
            if "refused" in outcome:
                return outcome["refused"][0]
            identity = http.post("/api/session", json={"code": outcome["code"][0]}).json()
        return {each["project"]: each["role"] for each in identity["projects"]}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    if not LIBRARY.exists():
        missing("oidc-provider is not installed")
    folder, port = tmp_path_factory.mktemp("team"), free_port()
    (people := folder / "people.json").write_text("{}")
    client = {"oidc_client_id": "taskyard", "oidc_client_secret": "client-secret", "oidc_recheck_seconds": 1}
    with Yard(folder, oidc_issuer=f"http://127.0.0.1:{port}", **client) as yard:
        team = Team(yard, people)
        script = ROOT / "tests/support/oidc_provider.mjs"
        argv = [need("node"), script, LIBRARY, str(port), f"{team.url}/api/session/oidc/callback", people]
        yard.services.append(Service(argv, yard.env, folder / "provider.log", folder, "listening").start())
        yield Team(yard.start(), people)


def test_roles_come_from_groups_or_an_invitation_and_follow_both(team):
    cli = team.yard.cli
    team.enrol("dev", groups=["/eng/Web Team", "leads", "other"])
    assert team.sign_in("dev") == "NO_ROLE"

    cli("member", "add", "group:/eng/Web Team", "--role", "writer")
    cli("member", "add", "group:leads", "--role", "approver")
    assert team.sign_in("dev") == {"default": "ROLE_APPROVER"}
    cli("member", "remove", "group:leads")
    assert re.search(r"dev@acme.test +person +writer +group:/eng/Web Team", cli("member", "list").stdout)

    team.enrol("dev", groups=[])
    assert team.sign_in("dev") == "NO_ROLE"
    assert "dev@" not in cli("member", "list").stdout
    assert not any(
        each.get("is_active")
        for each in json.loads(cli("token", "list", "--json").stdout)["tokens"]
        if each.get("signed_in")
    )

    cli("member", "add", "dev@acme.test", "--role", "member")
    team.enrol("dev", groups=["/eng/Web Team"])
    assert team.sign_in("dev") == {"default": "ROLE_MEMBER"}
    cli("principal", "set", "dev@acme.test", "--suspended")
    assert team.sign_in("dev") == "SUSPENDED"


async def test_a_sign_in_follows_what_the_provider_says_later(team):
    team.yard.cli("member", "add", "group:staff", "--role", "writer")
    team.yard.cli("member", "add", "group:chiefs", "--role", "approver")
    team.enrol("leaver", groups=["staff", "chiefs"], refreshes=True)
    team.enrol("unchecked", groups=["staff"])
    team.sign_in("unchecked")
    with httpx.Client(base_url=team.url) as http:
        (code,) = parse_qs(urlsplit(team.browse(http, "leaver")).fragment)["code"]
        assert http.post("/api/session", json={"code": code}).json()["projects"][0]["role"] == "ROLE_APPROVER"
        async with team.yard.client() as admin:
            tokens = (await admin.call(access.ListTokensRequest())).tokens
        hours = {
            each.principal: round((each.expires_at.seconds - each.created_at.seconds) / 3600)
            for each in tokens
        }
        assert (hours["leaver@acme.test"], hours["unchecked@acme.test"]) == (7 * 24, 1)

        for group, role in (("staff", "ROLE_WRITER"), ("chiefs", "ROLE_APPROVER")):
            team.enrol("leaver", groups=[group])
            await eventually(lambda role=role: http.get("/api/session").json()["projects"][0]["role"] == role)
        team.enrol("leaver", dropped=True)
        await eventually(lambda: http.get("/api/tasks").status_code == 401)


def test_nobody_signs_in_under_anothers_address(team):
    team.yard.cli("member", "add", "boss@acme.test", "--role", "owner")
    team.enrol("unverified", email="boss@acme.test", email_verified=False)
    assert team.sign_in("unverified") == "UNVERIFIED"
    team.enrol("boss")
    assert team.sign_in("boss") == {"default": "ROLE_OWNER"}
    team.enrol("successor", email="boss@acme.test")
    assert team.sign_in("successor") == "NAME_TAKEN"


def test_a_sign_in_ends_only_where_it_began(team):
    with httpx.Client(base_url=team.url) as http:
        assert http.get("/api/session/oidc", params={"next": "//elsewhere.test/panel"}).status_code == 400
        http.get("/api/session/oidc")
        answer = http.get("/api/session/oidc/callback", params={"state": "anothers", "code": "x"})
        assert answer.headers["location"] == "/panel#refused=STALE"


async def test_login_keeps_a_token_that_the_role_caps(team, tmp_path):
    team.enrol("writer")
    team.yard.cli("member", "add", "writer@acme.test", "--role", "writer")
    with Shell(tmp_path, {"BROWSER": "true"}) as shell, httpx.Client(base_url=team.url) as http:
        login = shell.start("login", team.url).wait_for("paste here")
        back = team.browse(http, "writer", re.search(r"Sign in at (\S+)", login.output())[1])
        (code,) = parse_qs(urlsplit(back).query)["code"]
        assert http.post("/api/session", json={"code": code}).status_code == 401
        assert http.post("/api/session/login", json={"code": code, "verifier": "guess"}).status_code == 401
        http.get(back)
        assert login.wait() == 0 and "Signed in as writer@acme.test" in login.output(), login.output()

        id = shell.run("submit", "--executor", "echo", "--approval", "Ship").stdout.strip()
        assert "approve" in shell.run("approve", id, status=1).stderr
        team.yard.cli("member", "add", "writer@acme.test", "--role", "approver")
        shell.run("approve", id)
        assert "admin" in shell.run("token", "list", status=1).stderr
    async with team.yard.client() as admin:
        assert (await admin.get(id)).created_by == "writer@acme.test"


def test_login_takes_a_pasted_address(team, tmp_path):
    team.enrol("remote")
    team.yard.cli("member", "add", "remote@acme.test")
    with Shell(tmp_path, {"BROWSER": "true"}) as shell, httpx.Client(base_url=team.url) as http:
        login = shell.start("login", team.url, terminal=True).wait_for("paste here")
        link = re.search(r"Sign in at (\S+)", login.output())[1]
        login.type(f"{link}\n")
        login.wait_for("That is not it").type(team.browse(http, "remote", link) + "\n")
        assert login.wait() == 0 and "Signed in as remote@acme.test" in login.output()


def test_login_uses_the_certificates_that_other_commands_do(tmp_path):
    (tmp_path / "server").mkdir()
    with Shell(tmp_path / "server") as server, Shell(tmp_path) as laptop:
        server.run("certs", "init", "--mutual")
        server.run("certs", "issue", "laptop", "--out", tmp_path / "own")
        server.up("--no-node").wait_for('"event": "ready"')
        files = {"CA": "ca.crt", "CERT": "tls.crt", "KEY": "tls.key"}
        laptop.env |= {f"TASKYARD_TLS_{name}": f"~/own/{file}" for name, file in files.items()}
        url = console_url(Home(server.home))
        for flags, said in (
            ((), "Signed in as admin"),
            (("--address", f"127.0.0.1:{free_port()}"), "--address"),
        ):
            login = laptop.start("login", url, *flags, terminal=True).wait_for("Token:")
            login.type((server.home / "secrets/token").read_text())
            login.wait_for(said)


def test_login_takes_a_token_and_never_replaces_an_installations_own(team, tmp_path):
    cli, elsewhere = team.yard.cli, {"TASKYARD_HOME": str(tmp_path / "home")}
    assert "of its own" in cli("login", team.url, check=False).stderr
    token = cli("token", "create", "script", "--permission", "read").stdout
    cli("login", f"{team.url}/panel/", "--with-token", input=token, env=elsewhere)
    assert cli("login", team.url, "--with-token", input="opr_wrong", env=elsewhere, check=False).returncode
    assert "script" in cli("whoami", env=elsewhere).stdout


async def test_a_browser_comes_back_to_its_page_and_manages_members(team):
    team.enrol("lead")
    async with team.yard.client() as admin, chromium() as browser:
        task = await admin.submit(echo("Look here"))
        page = await (await new_context(browser, team.yard)).new_page()
        await page.goto(f"/panel/default/tasks?task={task.id}")
        await button(page, "Use single sign-on").click()
        await page.locator("[name=login]").fill("lead")
        await page.locator("[name=password]").fill("any")
        await button(page, "Sign-in").click()
        await button(page, "Continue").click()
        await expect(page.get_by_role("alert")).to_contain_text("no role here yet")
        await audit(page)

        await admin.call(access.SetMemberRequest(principal="lead@acme.test", role="ROLE_ADMIN"))
        await button(page, "Use single sign-on").click()
        await expect(page.get_by_role("complementary", name="Task")).to_contain_text("Look here")

        await link(menu(page), "Members").click()
        await button(page, "Add a member").click()
        await page.get_by_label("Kind").select_option("PRINCIPAL_KIND_GROUP")
        await confirm(page, "Add", Name="/ops/On Call")
        row = page.get_by_role("row", name="/ops/On Call")
        await expect(row).to_contain_text("Writer")
        await audit(page)
        await button(row, "Remove").click()
        await confirm(page, "Remove")
        await expect(row).to_have_count(0)
        with pytest.raises(TaskyardError, match="no role"):
            await admin.call(access.RemoveMemberRequest(principal="group:/ops/On Call"))
