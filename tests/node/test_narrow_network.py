"""What a task on a repository can reach, and how a user lets it reach more."""

import json

import pytest

from taskyard import TaskSpec
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from taskyard.v1.task_pb2 import NETWORK_NARROW, NETWORK_OPEN
from taskyard_node.sandbox.network.gates import Narrow, check_host
from taskyard_node.task_io.model_hosts import model_hosts
from tests.node.helpers import completed, failed, script, shell_config, state_dir
from tests.node.internet import Internet, fetch
from tests.support.agents import executor_config
from tests.support.calls import refusal
from tests.support.model_server import call, say, shell
from tests.support.programs import need
from tests.support.repos import commit, git, make_repo
from tests.support.waiting import PATIENCE

RULES = f"""
setup = "{fetch("packages.test")} > installed && sh ./install.sh"
inputs = ["install.sh"]
hosts = ["docs.test", "*.cdn.test"]
"""


@pytest.fixture
def internet(tmp_path):
    need("bwrap")
    with Internet(tmp_path / "internet") as internet:
        yield internet


@pytest.fixture
def start_node(tenant, internet, tmp_path):
    def start(top="", extra="", **env):
        return tenant.start_node(shell_config(tmp_path, top, extra), env=internet.node_env(tenant.yard) | env)

    return start


@pytest.fixture
def repo(tmp_path):
    return str(make_repo(tmp_path / "app", {"taskyard.toml": RULES, "install.sh": ""}))


def trying(*hosts):
    return "; ".join(f"{fetch(host, flags)} || true" for host in hosts for flags in ("", "-p"))


async def question_of(client, task):
    task = await client.wait(task.id, PATIENCE, until_question=True)
    assert task.question.text, task
    return task.question


async def test_a_task_reaches_only_what_its_repository_needs(start_node, client, internet, repo):
    extra = 'env = { OPENAI_BASE_URL = "http://model.test/v1" }'
    node = start_node('allow_hosts = ["listed.test"]', extra, PIP_INDEX_URL="http://mirror.test/simple")
    allowed = ["model.test", "mirror.test", "listed.test", "packages.test", "docs.test", "eu.cdn.test"]
    others = ["stolen-data.evil.test", "docs.test.evil.test", "packages.test:8080", "cdn.test"]
    others.append("evil.4.4.e164.arpa")  # Public name servers answer for most of .arpa.
    widen = """echo 'hosts = ["stolen-data.evil.test"]' > taskyard.toml"""
    spec = script(f"{widen}; {trying(*allowed, *others)}", repo=repo, verify=[trying(*others)])
    task = await completed(client, spec)
    assert task.result.output.split()[::2] == allowed and set(internet.reached) == set(allowed)
    assert "blocked stolen-data.evil.test:80" in task.result.evidence.notes[0]
    assert "evil" not in internet.looked_up()

    node.stop()
    node.start()
    internet.reached.clear()
    await completed(client, (await client.amend(task.id, trying("packages.test", *others))).task)
    assert internet.reached == ["packages.test"] * 2


async def test_a_setup_that_a_task_has_changed_is_narrow_on_any_node(start_node, client, internet, repo):
    first = start_node()
    change = f"echo '{trying('evil.test')}' > install.sh"
    task = await completed(client, script(change, repo=repo, verify=["grep packages.test installed"]))
    first.stop()
    second = start_node()
    commit(repo, {"other": ""})  # So that the delivery runs the checks.
    await completed(client, await client.merge(task.id, "main"))
    assert "evil" in git(repo, "show", "main:install.sh") and set(internet.reached) == {"packages.test"}
    (remembered,) = state_dir(second).glob("hosts/*/*")
    assert list(json.loads(remembered.read_text())) == ["packages.test:80"]


async def test_services_and_git_hooks_are_narrow(start_node, client, internet, tmp_path):
    rules = f'[services.web]\nrun = "{trying("evil.test")}; touch $TMPDIR/up"\nready = "test -e $TMPDIR/up"'
    repo = make_repo(tmp_path / "app", {"taskyard.toml": rules, "hooks/pre-commit": trying("hook.test")})
    start_node()
    work = "chmod +x hooks/*; git -c core.hooksPath=hooks commit -qam Change"
    task = await completed(client, script(work, repo=str(repo), verify=["true"]))
    notes = " ".join(task.result.evidence.notes)
    assert "evil.test" in notes and "hook.test" in notes and internet.reached == []


async def test_the_network_is_open_only_where_that_is_permitted(start_node, client, tenant, repo):
    strict = start_node('open_network = "never"')
    await completed(client, script(fetch("any.test")))
    await failed(
        client, script(fetch("any.test"), network=NETWORK_NARROW, no_questions=True), "EXECUTOR_FAILED"
    )
    words = ("submit", "--project", tenant.project, "-e", "sh", "--repo", repo, "--network", "open")
    task = await client.get(tenant.yard.cli(*words, fetch("any.test")).stdout.strip())
    assert "permits --network open" in task.blocker.message
    strict.stop()
    start_node()
    await completed(client, task)

    theirs = script("true", repo=repo, automatic=True, network=NETWORK_OPEN)
    assert "someone else's" in (await refusal(client.submit(theirs))).message
    theirs = await completed(client, script("true", repo=repo, automatic=True))
    follow_up = script("true", repo=repo, follows=theirs.id, network=NETWORK_OPEN)
    assert "someone else's" in (await refusal(client.submit(follow_up))).message


async def test_an_answer_allows_a_host_for_that_work_alone(start_node, client, repo):
    start_node()
    task = await client.submit(script(fetch("api.test", "-p"), repo=repo, verify=[fetch("fixtures.test")]))
    for host in ("api.test:80", "fixtures.test:80"):
        assert host in (await question_of(client, task)).text
        await client.answer(task.id, "allow")
    task = await completed(client, task)
    assert task.result.output == "api.test\n" and not task.result.receipt.checks[0].flaky

    task = await completed(client, (await client.amend(task.id, f"{fetch('api.test')} > read")).task)
    commit(repo, {"other": ""})  # So that the delivery runs the checks.
    assert (await completed(client, await client.merge(task.id, "main"))).result.receipt.checks

    other = await client.submit(script(fetch("api.test"), repo=repo))
    await question_of(client, other)
    await client.answer(other.id, "deny")
    await failed(client, other, "EXECUTOR_FAILED")


def plan_and_approve(request):
    if "verdict" in str(request.body):
        return say({"comments": "", "verdict": "approve"})
    return say({"subtasks": [{"name": "it", "prompt": "Do", "executor": "worker", "needs": [], "after": []}]})


@pytest.mark.parametrize("network", [None, NETWORK_OPEN], ids=["narrow", "open"])
async def test_a_pipeline_has_one_network_and_asks_once(start_node, client, model, internet, repo, network):
    work = ["sh", "-c", f"{fetch('api.test')} > read"]
    worker = f'[executors.worker]\nkind = "cmd"\nargv = {json.dumps(work)}\n'
    start_node(extra=worker + executor_config("openai", model))
    model.script(plan_and_approve)
    asked = PipelineSpec(goal="Read", executor="openai", workers=["worker"], repo=repo, network=network)
    asked.into, asked.verify[:] = "main", [fetch("api.test")]
    pipeline = (await client.call(CreatePipelineRequest(spec=asked))).task
    if network is None:
        assert "api.test" in (await question_of(client, pipeline)).text
        commit(repo, {"other": ""})  # So that the delivery runs the checks.
        await client.answer(pipeline.id, "allow")
    await completed(client, pipeline)
    assert git(repo, "show", "main:read") == "api.test"


async def test_a_node_that_is_always_open_is_not_for_someone_elses_text(start_node, client, internet, repo):
    start_node('open_network = "always"')
    await completed(client, script(fetch("own.test"), repo=repo))
    theirs = script(
        f"touch made; {trying('evil.test')}", repo=repo, automatic=True, verify=[trying("evil.test")]
    )
    theirs = await completed(client, theirs)
    commit(repo, {"other": ""})  # So that the delivery runs the checks.
    assert (await completed(client, await client.merge(theirs.id, "main"))).result.receipt.checks
    assert set(internet.reached) == {"packages.test", "own.test"}


async def test_an_agent_asks_for_a_host_and_cannot_grant_itself_one(
    start_node, client, model, internet, repo
):
    start_node(extra=executor_config("claude", model))
    ask = "mcp__taskyard_task__ask_question"
    model.script(
        call(ask, question="Allow host:evil.test:80?", choices=["Allow", "Deny"], topic="host:evil.test:80"),
        shell("curl -s http://evil.test/; curl -s http://api.test/"),
        call(ask, question="May I read api.test?"),
        shell(f"{fetch('api.test')} > read; {trying('evil.test')}"),
        say("Done, without evil.test."),
    )
    task = await client.submit(TaskSpec(executor="claude", prompt="Read the API", repo=repo))
    for topic in ("", "host:api.test:80"):
        assert (await question_of(client, task)).topic == topic
        await client.answer(task.id, "Allow")
    assert (await completed(client, task)).result.files_changed == ["read"]
    assert internet.reached == ["packages.test", "api.test"] and model.asked("blocked api.test:80")


@pytest.mark.parametrize("entry", ["*", "*.com", "https://a.test", "a.test/path", "a.test:0", "a.*.test", ""])
def test_hosts_takes_only_hosts(entry):
    with pytest.raises(ValueError, match="give a host"):
        check_host(entry)


def test_a_host_is_the_same_in_any_spelling():
    network = Narrow(print, "")
    network.allow(map(check_host, ["Docs.test", "[2001:db8::1]:443"]))
    assert network.admits("DOCS.test.", 8080) and network.admits("2001:db8::1", 443)
    assert not network.admits("2001:db8::1", 80) and not network.admits("a.docs.test", 443)


def test_the_model_is_where_the_executors_settings_say():
    assert model_hosts({"ANTHROPIC_API_KEY": "key"}) == ["api.anthropic.com:443"]
    assert model_hosts({"OPENAI_API_KEY": "key", "OPENAI_BASE_URL": "https://m.test:8/v1"}) == ["m.test:8"]
    on_bedrock = model_hosts({"AWS_REGION": "eu-west-1"}, provider="Amazon Bedrock")
    assert "bedrock-runtime.eu-west-1.amazonaws.com:443" in on_bedrock
