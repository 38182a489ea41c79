"""`taskyard k8s secrets`."""

import base64
import json
import stat

import pytest
import yaml
from cryptography import x509

from taskyard.home import Home
from taskyard_common.console import console_url
from taskyard_common.security.authority import alternative_names
from tests.support.yard import Yard

KEY = "dummy-agent-key"


@pytest.fixture
def yard(tmp_path):
    return Yard(tmp_path)


def decoded(manifests):
    return {
        each["metadata"]["name"]: {key: base64.b64decode(text).decode() for key, text in each["data"].items()}
        for each in manifests
        if each["kind"] == "Secret"
    }


def test_a_second_run_keeps_what_the_first_made_and_was_given(yard, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfline one\r\nline two")
    flags = ("--agent-key", "OPENAI_API_KEY", "--git-ssh-key", "key", "--host", "yard.example.com")
    done = yard.cli("k8s", "secrets", *flags, env={"OPENAI_API_KEY": KEY})
    first = decoded(yaml.safe_load_all(done.stdout))
    assert first["agent-keys"] == {"OPENAI_API_KEY": KEY}
    assert first["git"] == {"ssh_key": "line one\nline two\n"}
    assert first["node"] == {"node_token": first["scheduler"]["node_token"]}
    assert first["gateway"].keys() == {"link_token", "http_hosts"}
    assert len({*first["scheduler"].values(), yard.token}) == 5
    assert not any("ca.key" in keys for keys in first.values())
    folder = yard.home / "k8s/taskyard"
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in folder.rglob("*"))

    url = "postgresql://yard:secret@db.example.com/yard"
    done = yard.cli("k8s", "secrets", "--database", "-", "--json", input=url)
    second = decoded(json.loads(done.stdout)["items"])
    assert all(second[name] == first[name] for name in ("scheduler", "gateway", "node", "agent-keys", "git"))
    assert second["database"] == {"database": f"{url}\n"}
    old, new = first["gateway-tls"], second["gateway-tls"]
    assert new["ca.crt"] == old["ca.crt"] and new["tls.crt"] != old["tls.crt"]
    names = {
        name.value for name in alternative_names(x509.load_pem_x509_certificate(new["tls.crt"].encode()))
    }
    assert {"yard.example.com", "gateway.taskyard.svc"} <= names


def test_a_run_with_the_folder_as_home_keeps_its_tokens_and_namespace(yard):
    first = json.loads(yard.cli("k8s", "secrets", "--namespace", "agents", "--json").stdout)["items"]
    as_client = {"TASKYARD_HOME": str(yard.home / "k8s/agents")}
    second = json.loads(yard.cli("k8s", "secrets", "--json", env=as_client).stdout)["items"]
    assert [each["metadata"] for each in second] == [each["metadata"] for each in first]
    assert decoded(second)["scheduler"] == decoded(first)["scheduler"]
    assert decoded(second)["gateway-tls"]["ca.crt"] == decoded(first)["gateway-tls"]["ca.crt"]
    other = yard.cli("k8s", "secrets", "--namespace", "other", env=as_client, check=False)
    assert not other.stdout and "is for the namespace agents" in other.stderr


def test_only_the_gateways_get_the_providers_secret(yard):
    done = yard.cli("k8s", "secrets", "--oidc-client-secret", "-", input=KEY)
    made = decoded(yaml.safe_load_all(done.stdout))
    assert [name for name, each in made.items() if each.get("oidc_client_secret") == f"{KEY}\n"] == [
        "gateway"
    ]


def test_the_folder_leads_a_browser_to_https(yard):
    yard.cli("k8s", "secrets")
    assert console_url(Home(yard.home / "k8s/taskyard")) == "https://127.0.0.1:7421"


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--agent-key", "UNSET_KEY"], "export it first"),
        (["--agent-key", f"OPENAI_API_KEY={KEY}"], "without its value"),
        (["--database", f"postgresql://yard:{KEY}@db/yard"], "a file that holds the URL"),
        (["--dir", "home"], "holds other files"),
    ],
)
def test_a_mistake_is_explained_and_no_secret_is_repeated(yard, flags, advice):
    done = yard.cli("k8s", "secrets", *flags, check=False)
    assert done.returncode and not done.stdout
    assert advice in done.stderr and KEY not in done.stderr
    assert not (yard.home / "k8s").exists()
