"""Taskyard in one namespace of a cluster, put there as a user would."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from taskyard_common.security.authority import Authority
from tests.cluster.kubectl import PATIENCE
from tests.support.programs import ROOT

HERE, K8S = Path(__file__).parent, ROOT / "k8s"
PYTHON = "/opt/taskyard/bin/python"
REPO = "https://outside:8443/app.git"
DEPLOYMENTS = ("scheduler", "gateway", "node")


class Installation:
    """`images` has the image to use for each that the manifests name."""

    def __init__(self, kubectl, folder, images):
        self.kubectl, self.folder, self.images = kubectl, folder, images
        self.home = folder / "cluster-home"

    def make_secrets(self, *flags):
        outside = self.folder / "outside"
        Authority.ensure(self.folder / "git-ca").issue("outside", ["outside"], 2, outside)
        (outside / "git_token").write_text(f"canary-{secrets.token_hex(32)}")
        keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), f"dummy-{secrets.token_hex(8)}")
        git = ("--git-token", outside / "git_token", "--git-ca", outside / "ca.crt")
        place = ("--namespace", self.kubectl.namespace, "--dir", self.home)
        manifests = self.local("k8s", "secrets", "--agent-key", ",".join(keys), *git, *place, *flags, **keys)
        self.kubectl.apply("-f", "-", input=manifests)

    def add_outside(self):
        """A pod serves as the client, the git server and the model, and the node takes a new config."""
        code = [HERE / "pod/servers.py", HERE / "pod/load.py"]
        code += [
            ROOT / f"tests/support/{name}.py" for name in ("http_server", "model_formats", "model_server")
        ]
        self.kubectl("create", "configmap", "outside", *(f"--from-file={file}" for file in code))
        self.kubectl("create", "secret", "generic", "outside", f"--from-file={self.folder / 'outside'}")
        self.apply(components=[HERE / "overlay"])
        self.kubectl("wait", "--for=condition=Ready", "pod/outside", f"--timeout={PATIENCE}s")
        self.kubectl.settle("node")

    def apply(self, *flags, overlay="dev", components=()):
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            kustomization = {
                "namespace": self.kubectl.namespace,
                "resources": [os.path.relpath(K8S / "overlays" / overlay, folder)],
                "components": [os.path.relpath(each, folder) for each in components],
                "images": [_image(name, used) for name, used in self.images.items()],
            }
            Path(folder, "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
            self.kubectl.apply("-k", folder, *flags)

    def local(self, *arguments, **variables):
        """The taskyard command on this machine, with the cluster's folder as its home."""
        done = subprocess.run(**self.local_command(*arguments, **variables), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def local_command(self, *arguments, **variables):
        env = {"PATH": os.environ["PATH"], "TASKYARD_HOME": str(self.home), **variables}
        return {"args": [sys.executable, "-m", "taskyard_cli", *map(str, arguments)], "env": env}

    def cli(self, *arguments):
        return self.kubectl("exec", "outside", "--", "taskyard", *arguments)

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json"))

    def submit(self, prompt, *flags, executor="sh"):
        return self.cli("submit", "--executor", executor, "--max-attempts", 1, *flags, prompt).strip()

    def result(self, task_id):
        """The task, which must have completed in its first run."""
        task = self.json("wait", "--timeout", f"{PATIENCE}s", task_id)
        assert (task["status"], task["runs"]) == ("TASK_STATUS_COMPLETED", 1), task
        return task

    def shell(self, pod, script, container=None):
        return self.kubectl("exec", pod, *(["-c", container] if container else []), "--", "sh", "-c", script)

    def signal(self, pod, name):
        """Signal the service in a pod, which is the first child of tini."""
        script = f"read child _ < /proc/1/task/1/children; kill -{name} $child"
        done = self.kubectl.attempt("exec", pod, "--", "sh", "-c", script)
        assert done.returncode in (0, 137), done.stderr  # The container's end may take the shell with it.

    def scale(self, replicas):
        self.kubectl("scale", "deployment/node", f"--replicas={replicas}")
        self.kubectl.settle("node")

    def leader(self):
        epochs = {}
        for pod in self.kubectl.pods("scheduler"):
            for line in self.kubectl("logs", pod).splitlines():
                if '"event": "leading"' in line:
                    epochs[json.loads(line)["epoch"]] = pod
        return epochs[max(epochs)]


def _image(name, used):
    repository, _, tag = used.rpartition(":")
    return {"name": name, "newName": repository, "newTag": tag}
