"""A real Kubernetes cluster of one machine, inside the box."""

import json
import secrets
import subprocess
from pathlib import Path

from taskyard_common.security.authority import Authority
from tests.cluster.box import BRIDGE_ADDRESS
from tests.cluster.images import PAUSE
from tests.cluster.kubectl import Kubectl, wait

PROGRAMS = [
    *("buildah", "catatonit", "containerd", "coredns", "ctr", "debootstrap", "etcd", "ip", "nft", "node"),
    *("kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubectl", "kubelet"),
    *("npm", "runc", "unshare"),
]
_PODS, _SERVICES = "10.244.0.0/24", "10.96.0.0/24"

_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/run/cni-config" }}
"""
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "box",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "cni0",
            "isGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": _PODS, "routes": [{"dst": _SERVICES}]},
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "oomScoreAdj": 0,
    "failSwapOn": False,
    # Open to anyone, which only a network with no way in or out can afford.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [BRIDGE_ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
}
_COREDNS = """
cluster.local:53 {{
  bind {address}
  kubernetes cluster.local {{
    kubeconfig {kubeconfig} box
  }}
}}
.:53 {{
  bind {address}
  template ANY ANY {{
    rcode NXDOMAIN
  }}
}}
"""
_VOLUME = {
    "apiVersion": "v1",
    "kind": "PersistentVolume",
    "metadata": {"name": "database"},
    "spec": {
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/var/lib/database"},
        "nodeAffinity": {
            "required": {
                "nodeSelectorTerms": [
                    {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
                ]
            }
        },
    },
}


class Kubernetes:
    """Its processes end with the box."""

    def __init__(self, state, logs, namespace):
        self._state, self._logs = state, logs
        self._kubeconfig = state / "kubeconfig"
        self.kubectl = Kubectl("box", namespace, self._kubeconfig)

    def start(self, archives):
        Path("/run/cni-config").mkdir()
        Path("/run/cni-config/box.conflist").write_text(json.dumps(_NETWORK))
        self._start("containerd", config=self._file("containerd.toml", _CONTAINERD))
        self._start_control_plane()
        for archive in archives.glob("*.tar"):
            subprocess.run(
                ["ctr", "-n", "k8s.io", "images", "import", archive], check=True, capture_output=True
            )
        self._start_machine()
        Path(_VOLUME["spec"]["local"]["path"]).mkdir()
        self.kubectl.create(_VOLUME)
        return self.kubectl

    def _start_control_plane(self):
        tls, token = self._state / "tls", secrets.token_hex(16)
        Authority.ensure(tls).issue("kubernetes", ["127.0.0.1"], 2, tls)
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(tls / "ca.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "box", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "box", "context": {"cluster": "box", "user": "admin"}}],
            "current-context": "box",
        }
        self._kubeconfig.write_text(json.dumps(config))
        self._start("etcd", data_dir=self._state / "etcd")
        self._start(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            advertise_address=BRIDGE_ADDRESS,
            tls_cert_file=tls / "tls.crt",
            tls_private_key_file=tls / "tls.key",
            token_auth_file=self._file("tokens.csv", f"{token},admin,admin,system:masters\n"),
            authorization_mode="RBAC",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=tls / "tls.crt",
            service_account_signing_key_file=tls / "tls.key",
            service_cluster_ip_range=_SERVICES,
            kubelet_preferred_address_types="InternalIP",
        )
        wait(lambda: self.kubectl.works("get", "--raw", "/readyz"), "the API server")
        alone = {"kubeconfig": self._kubeconfig, "leader_elect": "false", "secure_port": 0}
        self._start("kube-controller-manager", **alone, root_ca_file=tls / "ca.crt")
        self._start("kube-scheduler", **alone)

    def _start_machine(self):
        config = self._file("kubelet.json", json.dumps(_KUBELET))
        self._start("kubelet", config=config, kubeconfig=self._kubeconfig, node_ip=BRIDGE_ADDRESS)
        wait(lambda: self.kubectl.works("wait", "--for=condition=Ready", "node/box"), "the kubelet")
        self._start(
            "kube-proxy",
            kubeconfig=self._kubeconfig,
            proxy_mode="nftables",
            cluster_cidr=_PODS,
            oom_score_adj=0,
            # Zero leaves these settings alone.
            conntrack_max_per_core=0,
            conntrack_tcp_timeout_established=0,
            conntrack_tcp_timeout_close_wait=0,
        )
        zones = _COREDNS.format(address=BRIDGE_ADDRESS, kubeconfig=self._kubeconfig)
        self._start("coredns", conf=self._file("Corefile", zones))

    def _file(self, name, text):
        (self._state / name).write_text(text)
        return self._state / name

    def _start(self, program, **flags):
        argv = [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
        with (self._logs / f"{program}.log").open("wb") as log:
            subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._state)
