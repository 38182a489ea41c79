"""kubectl, always with a context that was named."""

import json
import subprocess
import time

import yaml

PATIENCE = 600


class Kubectl:
    def __init__(self, context, namespace, kubeconfig=None):
        self.namespace = namespace
        config = ["--kubeconfig", str(kubeconfig)] if kubeconfig else []
        self.command = ["kubectl", *config, "--context", context, "--namespace", namespace]

    def __call__(self, *arguments, input=None):
        done = self.attempt(*arguments, input=input)
        assert done.returncode == 0, f"kubectl {' '.join(map(str, arguments))}\n{done.stdout}{done.stderr}"
        return done.stdout

    def attempt(self, *arguments, input=None):
        argv = [*self.command, *map(str, arguments)]
        return subprocess.run(argv, input=input or "", capture_output=True, text=True, timeout=2 * PATIENCE)

    def works(self, *arguments):
        return self.attempt(*arguments).returncode == 0

    def apply(self, *arguments, input=None):
        """Misspelt fields and warnings, such as those of Pod Security, are errors."""
        strictly = ("--server-side", "--validate=strict", "--warnings-as-errors")
        return self("apply", *strictly, *arguments, input=input)

    def create(self, *manifests):
        return self.apply("-f", "-", input=yaml.safe_dump_all(manifests))

    def pods(self, component):
        listed = self("get", "pods", "-o", "json", "-l", f"app.kubernetes.io/component={component}")
        return {pod["metadata"]["name"]: pod for pod in json.loads(listed)["items"]}

    def await_restart(self, *pods):
        def restarted(pod):
            [status] = json.loads(self("get", "pod", pod, "-o", "json"))["status"]["containerStatuses"]
            return status["restartCount"] and status["ready"]

        wait(lambda: all(map(restarted, pods)), "the containers to restart")

    def settle(self, *deployments):
        """Wait until each has rolled out and its old pods are gone."""
        for name in deployments:
            self("rollout", "status", f"deployment/{name}", f"--timeout={PATIENCE}s")
            wait(
                lambda name=name: (
                    not any("deletionTimestamp" in p["metadata"] for p in self.pods(name).values())
                ),
                f"the old {name} pods to end",
            )


def wait(condition, what):
    """The first true value of a condition that is too costly to ask often."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(1)
    return value
