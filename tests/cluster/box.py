"""A place where a kubelet can believe that it owns the machine.

The box has its own network with no way out, its own mounts and processes, and cgroups below ours.
When its first process ends, the kernel ends all the others and drops the network and the mounts.
"""

import os
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.waiting import until

BRIDGE_ADDRESS = "10.244.0.1"
_CGROUPS = Path("/sys/fs/cgroup")
_MARKER = "TASKYARD_TEST_BOX"
# The kubelet sets these for the whole machine unless it finds them so, and here it finds plain files.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def is_inside():
    return _MARKER in os.environ and os.getppid() == 1


def run_inside(command, env):
    """Gives the command's exit status. The command starts by calling `furnish`."""
    if not (_CGROUPS / "memory/tasks").exists():
        raise SystemExit("This machine has no cgroup v1: give a cluster of your own with --context")
    groups = [_CGROUPS / name / path / f"taskyard-{os.getpid()}" for name, path in _hierarchies().items()]

    def join():
        for group in groups:
            (group / "cgroup.procs").write_text(str(os.getpid()))

    try:
        for group in groups:
            _make_cgroup(group)
        namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--mount-proc"]
        argv = ["unshare", *namespaces, "--kill-child", "catatonit", "--", *command]
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with subprocess.Popen(argv, env={**env, _MARKER: "1"}, preexec_fn=join) as box:
            try:
                return box.wait()
            finally:
                box.kill()
    finally:
        until(lambda: all(map(_remove_cgroup, groups)), "the cluster's processes to end", 300)


def furnish(state):
    socket.sethostname("box")
    hierarchies = _hierarchies()
    _run("mount", "-t", "tmpfs", "none", _CGROUPS)
    for name in hierarchies:  # Mounted afresh, each shows the box's cgroup as its root.
        kinds = {"unified": ["cgroup2"], "systemd": ["cgroup", "-o", "none,name=systemd"]}
        _run("mount", "--mkdir", "-t", *kinds.get(name, ["cgroup", "-o", name]), "none", _CGROUPS / name)
    _run("mount", "-t", "tmpfs", "none", "/run")
    for folder in ("var/lib", "var/log", "var/tmp", "var/cache", "opt", "usr/libexec"):
        (state / folder).mkdir(parents=True)
        _run("mount", "--bind", state / folder, f"/{folder}")
    for name, value in _KUBELET_SYSCTLS.items():
        stand_in = Path("/run", name.replace("/", "."))
        stand_in.write_text(f"{value}\n")
        _run("mount", "--bind", stand_in, f"/proc/sys/{name}")
    _run("mount", "--make-rshared", "/")

    _run("ip", "link", "set", "lo", "up")
    _run("ip", "link", "add", "cni0", "up", "type", "bridge")
    _run("ip", "address", "add", f"{BRIDGE_ADDRESS}/24", "dev", "cni0")
    for name in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):  # Each network has its own.
        Path("/proc/sys/net", name).write_text("1")


def _hierarchies():
    """Our own cgroup in each hierarchy, by the name of its folder."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name.removeprefix("name=") or "unified": path.lstrip("/") for _, name, path in lines}


def _make_cgroup(group):
    group.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (group / name).exists():
            (group / name).write_text((group.parent / name).read_text())
    if (group / "cpu.shares").exists():  # Or a busy machine counts its 16 or so processes as one.
        (group / "cpu.shares").write_text(str(16 * 1024))


def _remove_cgroup(group):
    try:
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()
    except OSError:
        return False
    return True


def _run(*command):
    subprocess.run(command, check=True)
