"""Metrics of real processes, and the rules, dashboard and docs that name them."""

import json
import re
import subprocess
import time

import pytest
import yaml

from taskyard import TaskSpec
from taskyard._support.times import duration, timestamp
from taskyard._transport.channels import open_channel
from taskyard.errors import TaskyardError
from taskyard.home import Home
from taskyard.v1.task_pb2 import (
    BACKOFF_LINEAR,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_QUOTA_EXCEEDED,
    Failure,
    Usage,
)
from taskyard_common.security.authority import Authority
from tests.observability.scraping import Scrape
from tests.support.calls import echo
from tests.support.played_node import PlayedNode
from tests.support.programs import ROOT, need
from tests.support.tenant import Tenant
from tests.support.waiting import eventually
from tests.support.yard import Yard, free_address

MONITORING = ROOT / "monitoring"
ECHO = '[executors.echo]\nkind = "echo"'


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    with Yard(tmp_path_factory.mktemp("yard")) as yard:
        yard.scheduler = yard.start_scheduler(wait=False, metrics_listen=free_address())
        yard.gateway = yard.start_gateway(wait=False, metrics_listen=free_address())
        yard.node = yard.start_node(ECHO, metrics_listen=free_address())
        yield yard
        print(yard.log_tails())


def promtool(*arguments, input=None):
    done = subprocess.run([need("promtool"), *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def rules():
    groups = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def played(**fields):
    return TaskSpec(executor="played", prompt="work", **fields)


async def test_the_backlog_is_counted_as_explain_sees_it_and_usage_once_across_a_restart(yard):
    async with (
        Tenant(yard) as tenant,
        tenant.client() as client,
        open_channel(yard.address, Home(yard.home)) as channel,
    ):
        project = tenant.project

        def backlog():
            return Scrape(yard.scheduler).by("blocker", "pending_tasks", project=project)

        async with PlayedNode(channel, tenant) as node:
            await client.submit(played(backoff=BACKOFF_LINEAR, max_attempts=9))
            usage = Usage(input_tokens=100, cached_input_tokens=40, output_tokens=7, cost_usd=0.5)
            failure = Failure(code=FAILURE_CODE_EXECUTOR_FAILED)
            await node.finish(await node.take(), failure=failure, usage=usage)
            assert backlog() == {"backoff": 1}
            await client.cancel(await anext(each.id async for each in client.list_tasks()))

            held, *_ = await client.submit_many(
                [
                    played(name="held", approval=True),
                    played(after=["held"]),
                    played(after=["held"]),
                    played(start_at=timestamp(time.time() + 3600)),
                    TaskSpec(executor="absent", prompt="work"),
                    played(concurrency_key="one"),
                    played(concurrency_key="one"),
                ]
            )
            keyed = await node.take()
            waiting = {"delay": 1, "no_node": 1}
            assert backlog() == {**waiting, "approval": 1, "dependency": 2, "concurrency_key": 1}

            await client.approve(held.id)
            approved = await node.take()
            quota = Failure(code=FAILURE_CODE_QUOTA_EXCEEDED, retry_after=duration(3600))
            await node.finish(keyed, failure=quota, usage=usage)
            await node.finish(approved, usage=usage)
            assert backlog() == {**waiting, "quota": 4}

            scrape = Scrape(yard.scheduler)
            assert scrape.sum("tasks_submitted_total", project=project) == 8
            assert scrape.by("status", "tasks_finished_total", project=project) == {
                "completed": 1,
                "cancelled": 1,
            }
            assert scrape.by("reason", "retries_total") == {"executor_failed": 1, "quota_exceeded": 1}
            outcomes = scrape.by("outcome", "runs_total", executor="played")
            assert outcomes == {"completed": 1, "executor_failed": 1, "quota_exceeded": 1}
            assert scrape.by("kind", "tokens_total") == {"input": 300, "cached_input": 120, "output": 21}
            assert scrape.sum("cost_usd_total") == scrape.sum("cost_today_usd") == 1.5
            assert scrape.by("account", "account_parked") == {"played": 1}
            assert scrape.by("executor", "runnable_tasks") == {"absent": 1}
            for name in ("queue_wait_seconds", "run_seconds"):
                assert scrape.sum(f"{name}_count", executor="played") == 3
            assert scrape.sum("run_seconds_sum", executor="played") > 0

        yard.scheduler.kill()
        yard.scheduler.start().wait_for("leading")
        assert backlog() == {**waiting, "quota": 4}
        await client.update_account("played", resume=True)
        async with PlayedNode(channel, tenant) as node:
            await node.finish(await node.take(), usage=usage)
            assert Scrape(yard.scheduler).sum("cost_usd_total") == 0.5
            await node.take()
        async with PlayedNode(channel, tenant) as restarted:
            await restarted.take()
            scrape = Scrape(yard.scheduler)
        assert scrape.sum("lease_losses_total") == scrape.sum("retries_total", reason="node_lost") == 2
        assert scrape.sum("leader") == scrape.sum("takeovers_total") == 1


async def test_names_from_users_make_a_bounded_number_of_series_and_no_task_goes_uncounted(yard):
    async with Tenant(yard) as tenant, tenant.client() as client:
        await client.submit_many(TaskSpec(executor=f'a "b" \\ é {n}', prompt="work") for n in range(5200))
        scrape = Scrape(yard.scheduler)
    runnable = scrape.by("executor", "runnable_tasks")
    assert len(runnable) <= 51 and "(other)" in runnable and 'a "b" \\ é 0' in runnable
    backlog = scrape.by("blocker", "pending_tasks", project=tenant.project)
    assert backlog.keys() == {"no_node", "unknown"} and sum(backlog.values()) == 5200


async def test_promtool_accepts_the_metrics_and_the_rules_dashboard_and_docs_name_only_those(yard):
    async with yard.client() as client, yard.client(token="opr_wrong") as stranger:
        await client.wait((await client.submit(echo("hello"))).id)
        for caller in (client, stranger):
            with pytest.raises(TaskyardError):
                await caller.get("0" * 8)
    await eventually(lambda: not Scrape(yard.node).sum("node_unacknowledged_results"))
    scheduler, gateway, node = scrapes = [Scrape(each) for each in (yard.scheduler, yard.gateway, yard.node)]
    assert gateway.by("code", "gateway_requests_total", method="GetTask") == {
        "NOT_FOUND": 1,
        "UNAUTHENTICATED": 1,
    }
    assert gateway.sum("gateway_request_seconds_count", method="StreamSubmissions") >= 1
    assert (
        gateway.sum("gateway_linked") == node.sum("node_connected") == node.sum("node_completed_total") == 1
    )
    assert scheduler.sum("commit_seconds_count") >= 2
    for scrape in scrapes:
        promtool("check", "metrics", input=scrape.text)

    declared = {name for each in scrapes for name in re.findall(r"^# TYPE (\w+)", each.text, re.MULTILINE)}
    served = declared | {sample.name for each in scrapes for sample in each.samples}
    for file in ("alerts.yml", "dashboard.json"):
        assert set(re.findall(r"\b(?:taskyard|process)_\w+", (MONITORING / file).read_text())) <= served
    documented = set(re.findall(r"`(taskyard_\w+)`", (ROOT / "docs/reference/monitoring.md").read_text()))
    assert documented == {name for name in declared if name.startswith("taskyard_")}


def test_each_alert_fires_in_a_unit_test_and_has_a_runbook():
    promtool("check", "rules", MONITORING / "alerts.yml")
    promtool("test", "rules", MONITORING / "alerts_test.yml")
    tests = yaml.safe_load((MONITORING / "alerts_test.yml").read_text())["tests"]
    fired = {each["alertname"] for test in tests for each in test["alert_rule_test"] if "exp_alerts" in each}
    runbooks = set(re.findall(r"`(Taskyard[A-Z]\w+)`", (ROOT / "docs/how-to/operations.md").read_text()))
    assert {rule["alert"] for rule in rules()} == fired == runbooks


def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    recorded = [
        {"record": f"query{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(queries)
    ]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": recorded}]}))
    promtool("check", "rules", tmp_path / "queries.yml")


def test_a_certificates_expiry_follows_its_renewal(yard, tmp_path):
    authority = Authority.ensure(tmp_path / "ca")
    issued = authority.issue("scheduler", ["127.0.0.1"], 3, tmp_path)
    (yard.home / "secrets/tls_cert").write_text(str(tmp_path / "tls.crt"))  # Read at each scrape.
    try:
        before = Scrape(yard.scheduler).by("setting", "certificate_expiry_timestamp_seconds")
        renewed = authority.renew(tmp_path, 90)
        after = Scrape(yard.scheduler).by("setting", "certificate_expiry_timestamp_seconds")
    finally:
        (yard.home / "secrets/tls_cert").unlink()
    assert [before, after] == [
        {"tls_cert": each.not_valid_after_utc.timestamp()} for each in (issued, renewed)
    ]


def test_a_taken_port_is_one_line_with_the_remedy(yard):
    taken = yard.scheduler.env["TASKYARD_METRICS_LISTEN"]
    node = yard.start_node(ECHO, wait=False, metrics_listen=taken)
    assert node.process.wait() == 78
    assert node.output().count("\n") == 1 and "node_metrics_listen" in node.output()


async def test_nothing_is_imported_when_metrics_and_traces_are_off(new_yard):
    yard = new_yard()
    yard.env["PYTHONPROFILEIMPORTTIME"] = "1"
    yard.start().start_node(ECHO)
    async with yard.client() as client:
        await client.wait((await client.submit(echo("hello"))).id)
    for service in yard.services:
        imported = service.output()
        assert "taskyard_common.service.telemetry" in imported
        assert not re.search(r"prometheus|opentelemetry|taskyard\S*\.(metrics|tracing|traces)", imported)
