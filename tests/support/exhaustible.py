"""Small disks and cgroups of a test's own, to use up in place of the machine's."""

import os
import subprocess
import uuid
from contextlib import contextmanager, suppress

import pytest

from taskyard_node.limits.cgroups import lineage
from tests.support.programs import missing
from tests.support.waiting import until


@contextmanager
def small_disk(folder, size, options=""):
    folder.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=755{options}", "tmpfs", folder]
    if os.getuid() or subprocess.run(mount, capture_output=True).returncode:
        missing("only root can mount a disk")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder, leaving=0):
    status, filler = os.statvfs(folder), folder / "filler"
    with filler.open("ab") as file:
        if (more := status.f_bavail * status.f_frsize - leaving) > 0:
            os.posix_fallocate(file.fileno(), file.tell(), more)
    return filler


@contextmanager
def small_machine(memory, processes, delegated=False):
    """Gives the start of a command that runs in it."""
    limits = {"memory": ("memory.limit_in_bytes", memory), "pids": ("pids.max", processes)}
    if not all(lineage(name) and os.access(lineage(name)[0] / "tasks", os.W_OK) for name in limits):
        # Also in CI: no install can give a machine these, and most now have only version 2.
        pytest.skip("it needs cgroups of version 1 that this user can write")
    groups = {name: lineage(name)[0] / f"test-{uuid.uuid4().hex}" for name in limits}
    try:
        for name, (file, value) in limits.items():
            groups[name].mkdir()
            (groups[name] / file).write_text(str(value))
            if delegated:
                os.setxattr(groups[name], "user.delegate", b"1")
        joining = "".join(f"echo $$ > {group}/cgroup.procs && " for group in groups.values())
        yield ["sh", "-c", f'{joining}exec "$@"', "sh"]
    finally:
        until(lambda: all(map(_remove, groups.values())), "the cgroups to empty")


def _remove(group):
    for folder in [*group.glob("*/"), group]:
        with suppress(OSError):
            folder.rmdir()
    return not group.exists()
