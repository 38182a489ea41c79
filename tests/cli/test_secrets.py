"""`taskyard secret`, and the same over REST."""

import json

import httpx
import pytest

from taskyard._git.repos import is_granted
from taskyard.v1.access_service_pb2 import ListAuditEntriesRequest
from tests.support.calls import refusal
from tests.support.repos import git, make_repo

VALUE = "canary-0f3a9c1e7b"


async def test_a_secret_is_set_listed_changed_and_deleted(tenant, client, tmp_path):
    repo = make_repo(tmp_path / "app")
    git(repo, "remote", "add", "origin", "git@git.test:team/app.git")
    said = []

    def cli(*words, **options):
        done = tenant.yard.cli("secret", *words, "--project", tenant.project, cwd=repo, **options)
        said.append(done.stdout + done.stderr)
        return done

    cli("set", "TOKEN", input=f"{VALUE}\n")
    cli("set", "TOKEN", "--keep-value", "--scope", "task")
    (listed,) = json.loads(cli("list", "--json").stdout)["secrets"]
    assert (listed["repos"], listed["scope"]) == (
        [str(repo), "git@git.test:team/app.git"],
        "SECRET_SCOPE_TASK",
    )
    for words in (["OTHER", VALUE], [f"OTHER={VALUE}"]):
        refused = cli("set", *words, check=False)
        assert refused.returncode == 2 and "command line" in refused.stderr
    cli("delete", "TOKEN")
    audit = await client.call(ListAuditEntriesRequest(project=tenant.project))
    assert [each.action for each in audit.entries][:3] == ["secret.delete", "secret.set", "secret.set"]
    assert [each async for each in client.secrets()] == [] and VALUE not in f"{said}{audit}"


async def test_rest_takes_a_value_and_never_gives_it_back(tenant):
    yard, headers = tenant.yard, {"Authorization": f"Bearer {tenant.yard.token}"}
    async with httpx.AsyncClient(
        base_url=f"http://{yard.http_address}/api",
        headers=headers,
        params={"project": tenant.project},
        trust_env=False,
    ) as http:
        made = await http.put("/secrets/TOKEN", json={"value": VALUE, "repos": ["/app"]})
        listed = await http.get("/secrets")
        assert made.json()["scope"] == "SECRET_SCOPE_SETUP" and listed.json()["secrets"] == [made.json()]
        assert VALUE not in listed.text
        assert [(await http.delete("/secrets/TOKEN")).is_success for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("name", "value", "repos", "cause"),
    [
        (f"{VALUE}!", VALUE, ["/app"], "cannot name a variable"),
        ("PATH", VALUE, ["/app"], "Taskyard sets"),
        ("TOKEN", "1234", ["/app"], "cannot be hidden"),
        ("TOKEN", "x" * 40_000, ["/app"], "32 KiB"),
        ("TOKEN", VALUE, [], "the repositories"),
        ("TOKEN", VALUE, ["app"], "neither a git URL"),
        ("TOKEN", VALUE, [f"https://me:{VALUE}@git.test/app"], "credential"),
    ],
    ids=range(7),
)
async def test_bad_input_is_refused_and_not_repeated(client, name, value, repos, cause):
    message = (await refusal(client.set_secret(name, value, repos))).message
    assert cause in message and VALUE not in message


@pytest.mark.parametrize(
    ("repo", "granted"),
    [
        ("git@git.test:team/app.git", True),
        ("ssh://git@git.test/team/app", True),
        ("https://GIT.test/team/app/", True),
        ("https://git.test/team/app-fork", False),
        ("https://git.test@evil.test/team/app", False),
        ("https://evil.test?@git.test/team/app", False),
        ("https://git.test/team/app/../other", False),
        ("/git.test/team/app", False),
    ],
)
def test_a_grant_covers_one_repository_under_its_usual_addresses(repo, granted):
    assert is_granted(["https://git.test/team/app"], repo) == granted
