"""Build the images, start a private cluster, install Taskyard there and disrupt it. Needs root.

With --context it uses that cluster instead, in a new namespace that it deletes at the end.
"""

import argparse
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.cluster import box, images, scenarios
from tests.cluster.disruption import under_load
from tests.cluster.installation import Installation
from tests.cluster.kubectl import Kubectl
from tests.cluster.kubernetes import PROGRAMS, Kubernetes
from tests.support.programs import TOOLS


def main():
    parser = argparse.ArgumentParser("python -m tests.cluster", description=__doc__)
    parser.add_argument("--context", metavar="NAME", help="a kubectl context; needs the next two")
    parser.add_argument("--image", metavar="NAME:TAG", help="the image, where that cluster can pull it")
    parser.add_argument("--node-image", metavar="NAME:TAG", help="the node image, likewise")
    parser.add_argument("--no-agents", action="store_true", help="leave out the agent CLIs, which are 1 GB")
    parser.add_argument("--cache", type=Path, default=TOOLS / "cluster", help="for images and logs")
    parser.add_argument("--keep", action="store_true", help="after a failure, wait for Ctrl-C to clean up")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    given = (options.context, options.image, options.node_image)
    if given != (None, None, None) and not (all(given) and all(":" in image for image in given[1:])):
        parser.error("give --context NAME, --image NAME:TAG and --node-image NAME:TAG together")
    cache = options.cache.resolve()
    os.environ["PATH"] = os.pathsep.join([str(cache / "env/bin"), os.environ["PATH"], "/usr/sbin"])
    if missing := [name for name in (["kubectl"] if options.context else PROGRAMS) if not shutil.which(name)]:
        raise SystemExit(f"Install {', '.join(missing)}: see docs/how-to/development.md")
    if options.context:
        return _on_given_cluster(options)
    return _in_the_box(options, cache) if box.is_inside() else _make_the_box(options, cache)


def _on_given_cluster(options):
    kubectl = Kubectl(options.context, f"taskyard-test-{secrets.token_hex(3)}")
    if (made := kubectl.attempt("create", "namespace", kubectl.namespace)).returncode:
        raise SystemExit(made.stderr.strip())
    try:
        with tempfile.TemporaryDirectory() as folder:
            used = {"taskyard": options.image, "taskyard-node": options.node_image}
            yard = Installation(kubectl, Path(folder).resolve(), used)
            yard.make_secrets()
            return _show(yard, options)
    finally:
        kubectl("delete", "namespace", kubectl.namespace, "--wait=false")


def _make_the_box(options, cache):
    if os.getuid():
        raise SystemExit("A private cluster needs root: run this as root, or give --context")
    images.Builder(cache).build(agents=not options.no_agents)
    with tempfile.TemporaryDirectory(prefix="state-", dir=cache) as state:
        command = [sys.executable, "-m", "tests.cluster", *sys.argv[1:]]
        return box.run_inside(command, {"PATH": os.environ["PATH"], "HOME": state, "LANG": "C.UTF-8"})


def _in_the_box(options, cache):
    state, logs = Path.home(), cache / "logs"
    logs.mkdir(exist_ok=True)
    print(f"Starting Kubernetes, with its logs in {logs}")
    box.furnish(state)
    kubectl = Kubernetes(state, logs, "taskyard").start(cache / "archives")
    used = {"taskyard": images.TASKYARD, "taskyard-node": images.NODE}
    yard = Installation(kubectl, state, {**used, "docker.io/library/postgres": images.POSTGRES})
    yard.make_secrets("--host", box.BRIDGE_ADDRESS)
    return _show(yard, options)


def _show(yard, options):
    steps = [
        scenarios.first_task,
        scenarios.production_is_accepted,
        Installation.add_outside,
        scenarios.repository_task,
        scenarios.canary,
        scenarios.tasks_apart,
        scenarios.narrow_network,
        *([] if options.no_agents else [scenarios.agents]),
        scenarios.container_restart,
        scenarios.one_task_per_pod,
        scenarios.port_forward,
        scenarios.restore,
        # On another's cluster this would ask for a public load balancer.
        *([] if options.context else [scenarios.node_outside]),
        under_load,
        scenarios.gone_nodes_go_offline,
        scenarios.from_zero,
    ]
    for step in steps:
        began = time.monotonic()
        try:
            step(yard)
        except Exception:
            traceback.print_exc()
            _describe(yard.kubectl)
            print(f"FAILED  {step.__doc__}")
            if options.keep:
                signal.pause()
            return 1
        print(f"ok {time.monotonic() - began:4.0f} s  {step.__doc__}")
    return 0


def _describe(kubectl):
    logs = ("logs", "-l", "app.kubernetes.io/component", "--all-containers", "--prefix", "--ignore-errors")
    for arguments in (("get", "pods"), ("events", "--types=Warning"), logs):
        print(kubectl.attempt(*arguments).stdout)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
