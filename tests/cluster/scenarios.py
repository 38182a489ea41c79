"""What is shown on a cluster. Each function's docstring is printed when it has passed."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import yaml

from tests.cluster.box import BRIDGE_ADDRESS
from tests.cluster.installation import DEPLOYMENTS, HERE, K8S, REPO
from tests.cluster.kubectl import wait
from tests.cluster.pod.servers import AGENTS
from tests.support.yard import free_port

# Prints each file and process that holds a Taskyard token or the git token. The rest is the image's own.
_SEARCH = """
grep -RlsaE -D skip '(opr_|canary-)[0-9a-f]{64}' /etc /home /run /state /tmp /var /dev/shm \
    /proc/[0-9]*/environ /proc/[0-9]*/cmdline
"""
_CANARY = f"""{_SEARCH}
for path in /var/run/secrets /etc/taskyard /state/node/id /state/node/results; do
    [ -r $path ] && echo can read $path
done
for path in /state /state/node /state/node/workdirs /state/node/workdirs/clones/* /opt/taskyard; do
    [ -w $path ] && echo can write $path
done
id -u
"""


def first_task(yard):
    """The dev overlay runs a first task, under Pod Security `restricted`."""
    yard.apply()
    yard.kubectl.settle(*DEPLOYMENTS)
    run = ("taskyard", "run", "--executor", "echo", "hello")
    assert yard.kubectl("exec", "deployment/scheduler", "--", *run).strip() == "hello"


def production_is_accepted(yard):
    """The API server accepts the production overlay."""
    components = [K8S / "components/expose", K8S / "components/single-use"]
    yard.apply("--dry-run=server", overlay="production", components=components)


def repository_task(yard):
    """A task changes a private repository and passes its check."""
    flags = ("--repo", REPO, "--verify", "grep -x 2 count")
    task = yard.result(yard.submit("echo 2 > count; git status --short", *flags))
    assert task["result"]["output"] == " M count\n"
    assert "-1\n+2\n" in yard.cli("diff", task["id"])


def canary(yard):
    """A task finds neither the node's token nor the git token, where the node's container finds both."""
    assert yard.result(yard.submit(_CANARY, "--repo", REPO))["result"]["output"] == "10002\n"
    found = yard.shell("deployment/node", f"{_SEARCH} true").split()
    assert {"/etc/taskyard/secrets/node_token", "/etc/taskyard/git/token"} <= set(found)


def tasks_apart(yard):
    """A task finds nothing that the one before it left in the pod, and not its repository."""
    leave = "touch file ~/file /tmp/left /dev/shm/left; pwd; git count-objects -v | grep -o '/.*/clones/.*'"
    paths = yard.result(yard.submit(leave, "--repo", REPO))["result"]["output"].split()
    assert len(paths) > 1
    look = (
        f"for path in /tmp/left /dev/shm/left {' '.join(paths)}; do ls $path; done 2> /dev/null; echo looked"
    )
    assert yard.result(yard.submit(look))["result"]["output"] == "looked\n"


def narrow_network(yard):
    """A task on a repository cannot go round its proxy, as one with --network open can."""
    script = "curl -s -m 3 -o /dev/null --noproxy '*' http://outside:8000/ && echo reached || echo held"
    for flags, expected in (((), "held\n"), (("--network", "open"), "reached\n")):
        assert yard.result(yard.submit(script, "--repo", REPO, *flags))["result"]["output"] == expected


def agents(yard):
    """Codex, Claude Code and OpenCode each edit the repository as the runner's user, with their key."""
    for name in AGENTS:
        task = yard.result(yard.submit(f"Count to two, {name}", "--repo", REPO, executor=name))
        patch = yard.cli("diff", task["id"])
        assert "-1\n+2\n" in patch and "+10002\n" in patch, patch


def container_restart(yard):
    """A node that is killed keeps its id, its clone and a result that it could not send."""
    [node], gateways = yard.kubectl.pods("node"), list(yard.kubectl.pods("gateway"))
    kept = "cat /state/node/id; ls -di /state/node/workdirs/clones/*"
    task_id = yard.submit(": > /tmp/started; until [ -e /tmp/go ]; do sleep 0.1; done; echo kept")
    yard.shell(node, "until [ -e /tmp/started ]; do sleep 0.1; done", "runner")
    before = yard.shell(node, kept)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda pod: yard.signal(pod, "STOP"), gateways))
    yard.shell(node, ": > /tmp/go", "runner")
    yard.shell(node, "timeout 60 sh -c 'until ls /state/node/results/*.result; do sleep 0.1; done'")
    for pod in (node, *gateways):  # A gateway that woke would still find the result in its socket.
        yard.signal(pod, "KILL")
    yard.kubectl.await_restart(node, *gateways)

    task = yard.result(task_id)
    assert task["result"]["output"] == "kept\n"
    assert yard.shell(node, kept) == before and before.startswith(task["node_id"])


def one_task_per_pod(yard):
    """Each single-use pod runs one task, and the next finds nothing of it."""
    yard.apply(components=[HERE / "overlay", K8S / "components/single-use", HERE / "single-use"])
    script = "mkdir /tmp/left && cat /etc/hostname"
    submitted = [yard.submit(script, "--needs", "single-use") for _ in range(3)]
    pods = {yard.result(task_id)["result"]["output"].strip() for task_id in submitted}
    assert len(pods) == 3
    yard.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=5m", "pod", *pods)
    yard.kubectl("delete", "job/single-use-node", "--cascade=foreground")


def from_zero(yard):
    """With no nodes, KEDA's request shows the backlog, which a new node then runs."""
    scaled, _ = yaml.safe_load_all((K8S / "components/keda/scaled-object.yaml").read_text())
    trigger = scaled["spec"]["triggers"][0]["metadata"]
    url = trigger["url"].replace(".taskyard.", f".{yard.kubectl.namespace}.")
    request = (
        "cd /etc/taskyard; curl -sS --fail-with-body --cacert tls/ca.crt --cert tls/tls.crt --key tls/tls.key"
        f" -H \"Authorization: Bearer $(cat secrets/node_token)\" '{url}'"
    )

    def demand():
        return json.loads(yard.shell("outside", request))[trigger["valueLocation"]]

    yard.scale(0)
    assert demand() == 0
    task_id = yard.submit("hello", executor="echo")
    assert demand() == 1
    yard.scale(1)
    yard.result(task_id)
    assert demand() == 0


def port_forward(yard):
    """The folder of the Secrets serves as a client's home, through `kubectl port-forward`."""
    port = free_port()
    forward = [*yard.kubectl.command, "port-forward", "service/gateway", f"{port}:7420"]
    with _running(args=forward, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert yard.local("run", "--executor", "echo", "hi", TASKYARD_ADDRESS=f"127.0.0.1:{port}") == "hi\n"


def restore(yard):
    """A token that was revoked after a pg_dump stays revoked once that is restored."""
    kept, revoked = (yard.json("token", "create", "--permission", "read") for _ in range(2))
    yard.shell("postgres-0", "pg_dump --clean postgres > /data/backup.sql")
    yard.cli("token", "revoke", revoked["token"]["id"])
    yard.kubectl("scale", "deployment/scheduler", "--replicas=0")
    wait(lambda: not yard.kubectl.pods("scheduler"), "the schedulers to stop")
    yard.shell("postgres-0", "psql -v ON_ERROR_STOP=1 -f /data/backup.sql postgres")
    yard.kubectl("scale", "deployment/scheduler", "--replicas=2")
    yard.kubectl.settle(*DEPLOYMENTS)

    def works(made):
        call = ("env", f"TASKYARD_TOKEN={made['secret']}", "taskyard", "list")
        return yard.kubectl.works("exec", "outside", "--", *call)

    wait(lambda: works(kept), "the other token to work")
    assert not works(revoked)
    assert "restore" in yard.cli("audit")


def node_outside(yard):
    """A node outside the cluster runs a task through the exposed Service."""
    yard.kubectl.apply("-f", K8S / "components/expose/service.yaml")
    port = yard.kubectl("get", "service/gateway-external", "-o", "jsonpath={.spec.ports[0].nodePort}")
    config = yard.folder / "far.toml"
    config.write_text('[executors.far]\nkind = "echo"\n')
    node = yard.local_command("node", "--config", config, "--gateway", f"{BRIDGE_ADDRESS}:{port}")
    with _running(**node, stderr=subprocess.DEVNULL):
        assert yard.result(yard.submit("hello", executor="far"))["result"]["output"] == "hello"


def gone_nodes_go_offline(yard):
    """Only the nodes whose pods exist are online."""

    def agree():
        online = {node["offer"]["name"] for node in yard.json("nodes")["nodes"] if node["online"]}
        return online == yard.kubectl.pods("node").keys()

    wait(agree, "the list of nodes to match the pods")


@contextmanager
def _running(**command):
    with subprocess.Popen(**command) as process:
        try:
            yield process
        finally:
            process.terminate()
