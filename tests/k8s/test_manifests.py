"""The manifests, rendered by kustomize and checked with no cluster. `make test-k8s` runs them on one."""

import json
import os
import subprocess

import pytest
import yaml

from taskyard_cli.credentials.cluster_secrets import ClusterSecrets
from taskyard_common.settings import Settings
from taskyard_node.config_file import load_config
from tests.support.programs import ROOT, need

K8S = ROOT / "k8s"


@pytest.fixture(scope="module", params=["dev", "production"])
def manifests(request, tmp_path_factory):
    """An overlay with every component."""
    folder = tmp_path_factory.mktemp("overlay").resolve()
    kustomization = {
        "namespace": "taskyard",
        "resources": [os.path.relpath(K8S / "overlays" / request.param, folder)],
        "components": [os.path.relpath(each, folder) for each in sorted((K8S / "components").iterdir())],
    }
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
    done = subprocess.run([need("kustomize"), "build", folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def of_kind(manifests, *kinds):
    return {each["metadata"]["name"]: each for each in manifests if each["kind"] in kinds}


def pods_in(manifests):
    workloads = of_kind(manifests, "Deployment", "StatefulSet", "Job")
    return {name: each["spec"]["template"]["spec"] for name, each in workloads.items()}


def containers_in(pod):
    return {each["name"]: each for each in (*pod.get("initContainers", ()), *pod["containers"])}


def secrets_named_in(value):
    if isinstance(value, list):
        return set().union(*map(secrets_named_in, value))
    if not isinstance(value, dict):
        return set()
    named = [value[key] for key in ("secret", "secretRef") if key in value]
    return {each.get("secretName") or each["name"] for each in named} | secrets_named_in([*value.values()])


def test_every_pod_is_restricted_and_has_requests(manifests):
    assert pods_in(manifests).keys() >= {"gateway", "scheduler", "node", "single-use-node"}
    for pod in pods_in(manifests).values():
        assert pod["automountServiceAccountToken"] is False
        assert not pod.keys() & {"hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"}
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        volumes = {volume.pop("name") and next(iter(volume)) for volume in map(dict, pod["volumes"])}
        assert volumes <= {"configMap", "emptyDir", "projected", "secret"}
        for container in containers_in(pod).values():
            security = container["securityContext"]
            assert security["allowPrivilegeEscalation"] is False and security["readOnlyRootFilesystem"]
            assert security["capabilities"] == {"drop": ["ALL"]}
            assert container["resources"]["requests"].keys() >= {"cpu", "memory"}


@pytest.mark.parametrize("name", ["node", "single-use-node"])
def test_tasks_get_no_secret_and_time_to_drain(manifests, name, tmp_path):
    pod = pods_in(manifests)[name]
    assert list(containers_in(pod)) == ["state", "runner", "node"]
    runner, volumes = containers_in(pod)["runner"], {each["name"]: each for each in pod["volumes"]}
    assert runner["securityContext"]["runAsUser"] != pod["securityContext"]["runAsUser"]
    assert not runner.keys() & {"env", "envFrom"}
    assert all("emptyDir" in volumes[mount["name"]] for mount in runner["volumeMounts"])

    config = of_kind(manifests, "ConfigMap")[volumes["config"]["configMap"]["name"]]
    (tmp_path / "node.toml").write_text(config["data"]["node.toml"])
    loaded = load_config(Settings(node_config=tmp_path / "node.toml"))
    assert loaded.drain_seconds + 60 <= pod["terminationGracePeriodSeconds"]
    assert "webhook" in loaded.executors
    once = "--once" in containers_in(pod)["node"]["args"]
    assert once == ("single-use" in loaded.capabilities) == (pod.get("restartPolicy") == "Never")


def test_the_secrets_are_those_that_the_command_makes(manifests, tmp_path):
    kept = ClusterSecrets(tmp_path, "taskyard")
    kept.update({}, [])
    made = of_kind(kept.manifests(), "Secret")
    assert not of_kind(manifests, "Secret")
    assert kept.manifests()[0]["metadata"]["labels"].items() <= manifests[0]["metadata"]["labels"].items()

    pods = {name: secrets_named_in(pod) for name, pod in pods_in(manifests).items()}
    assert set().union(*pods.values()) <= made.keys()
    assert pods["gateway"] == {"gateway", "gateway-tls"}
    assert pods["node"] == {"node", "git", "agent-keys", "client-tls"}
    for used in of_kind(manifests, "TriggerAuthentication")["gateway"]["spec"]["secretTargetRef"]:
        assert used["key"] in made[used["name"]]["data"]


def test_the_gateways_reach_only_the_schedulers_and_an_identity_provider(manifests):
    policies = [each["spec"] for each in of_kind(manifests, "NetworkPolicy").values()]
    own = [each for each in policies if "gateway" in each["podSelector"].get("matchLabels", {}).values()]
    assert {port["port"] for each in own for rule in each["egress"] for port in rule["ports"]} == {443, 7422}


def test_every_selector_finds_a_pod(manifests):
    workloads = of_kind(manifests, "Deployment", "StatefulSet", "Job").values()
    labels = [each["spec"]["template"]["metadata"]["labels"].items() for each in workloads]
    for each in manifests:
        selector = each.get("spec", {}).get("selector") or each.get("spec", {}).get("podSelector")
        if selector and "matchExpressions" not in selector:
            assert any(selector.get("matchLabels", selector).items() <= own for own in labels), each[
                "metadata"
            ]


def test_the_node_image_has_the_agents_that_are_tested():
    versions = json.loads((ROOT / ".ci/package.json").read_text())["dependencies"]
    for name in ("@anthropic-ai/claude-code", "@openai/codex", "opencode-ai"):
        assert f"{name}@{versions[name]}" in (ROOT / "Dockerfile").read_text()
