"""A repository's services beside an agent and its checks."""

import asyncio
import sys
from pathlib import Path

from tests.node.environment.support import tails
from tests.node.helpers import artifact, failed, script, wait_for_file
from tests.support.programs import need, need_named_user
from tests.support.yard import free_port


def web(port, more=""):
    need("curl")
    return f"""
[services.web]
run = "echo serving; exec {sys.executable} -u -m http.server --bind 127.0.0.1 {port} {more}"
ready = "curl -fs http://127.0.0.1:{port}/"
"""


async def test_parallel_tasks_and_their_checks_each_reach_their_own_service_on_one_port(site, tmp_path):
    get = f"curl -fs http://127.0.0.1:{(port := free_port())}"
    repo, names = site.repo(web(port), {".gitignore": "ignored\n"}), ("a", "b")

    def task(name):
        # In the sandbox both are up at once.
        meet = "".join(f"{wait_for_file(repo / each)}\n" for each in names) if site.mode == "sandbox" else ""
        text = f"echo {name} | tee mine > ignored; touch {repo / name}\n{meet}{get}/ignored"
        return site.run(repo, text, verify=[f"{get}/mine && ! {get}/ignored"])

    for name, done in zip(names, await asyncio.gather(*map(task, names)), strict=True):
        assert (done.result.output, tails(done)) == (f"{name}\n", [f"{name}\n"])
    logs = {each.name: each.id async for each in site.client.artifacts(done.id)}
    assert b"GET /ignored" in await artifact(site.client, logs["services/web.log"], tmp_path)
    assert b"GET /mine" in await artifact(site.client, logs["services/web-checks.log"], tmp_path)


async def test_a_service_may_go_into_the_background(site):
    repo = site.repo(web(port := free_port(), "&"))
    assert await site.output(repo, f"curl -fs http://127.0.0.1:{port}/README.md") == "hello\n"


async def test_a_service_that_dies_or_is_never_ready_is_named(site):
    dies = f'[services.db]\nrun = "{wait_for_file("die")}; echo out of memory; exit 3"'
    running = await site.client.submit(
        script(f"touch die; {wait_for_file(site.shared / 'seen')}", repo=str(site.repo(dies)))
    )
    async for entry in site.client.logs(running.id, follow=True):
        if "The service db exited with status 3: out of memory" in entry.text:
            (site.shared / "seen").touch()
    assert "The service db" in (await site.client.get(running.id)).result.evidence.notes[0]

    for rules, cause in (
        ('run = "echo no such port; exit 2"\nready = "false"', "no such port"),
        ('run = "sleep 60"\nready = "echo refused; false"\nready_seconds = 0.1', "refused"),
    ):
        task = await failed(
            site.client, script("true", repo=str(site.repo(f"[services.db]\n{rules}"))), "SETUP_FAILED"
        )
        assert "service db" in task.failure.message and cause in task.failure.message


async def test_postgresql_is_fresh_for_the_checks(site):
    folder, port = Path(need("initdb")).parent, free_port()
    if site.mode == "host" and need_named_user("PostgreSQL").pw_uid == 0:
        prefix = "unshare --map-user=65534 "  # It refuses root.
    else:
        prefix = ""
    start = f"initdb -N -U app $TMPDIR/db && exec {prefix}postgres -F -D $TMPDIR/db -k $TMPDIR"
    rules = f"""
[env]
PATH = "{folder}:$PATH"
PGHOST = "127.0.0.1"
PGPORT = "{port}"
PGUSER = "app"
[services.db]
run = "{prefix}{start}"
ready = "pg_isready"
"""
    create = "psql postgres -c 'create table t ()'"
    task = await site.run(site.repo(rules), create, verify=[create])
    assert [task.result.output, *tails(task)] == ["CREATE TABLE\n"] * 2
