"""A cluster whose nodes run an agent on two repositories, with small disks and clocks of their own."""

import os
import shutil
import struct
import sys
from pathlib import Path

from tests.chaos.branch import Branch, make_bare
from tests.chaos.cluster import Cluster
from tests.support.agents import toml
from tests.support.exhaustible import small_disk
from tests.support.git_server import HttpsGitServer
from tests.support.postgres import Postgres
from tests.support.programs import ROOT, need

HERE = Path(__file__).parent
GRACE_SECONDS = 1


class RepositoryCluster(Cluster):
    # A node that starts sandboxes on a busy machine misses a shorter one with no fault at all.
    lease_seconds = 4
    # Restarts would otherwise take more processor time than the work.
    process_faults = ("kill", "terminate", *["freeze"] * 4)
    span_weights = (6, 3, 1)

    def start(self):
        need("bwrap")
        self.server = server = self.enter_context(HttpsGitServer(self.folder / "server"))
        path, served = make_bare(self.folder / "local.git"), make_bare(server.root / "remote.git")
        self.branches = {str(path): Branch(path), f"{server.url}/remote.git": Branch(served)}
        return super().start()

    def _disk(self, name, size):
        self.disks[name] = self.enter_context(small_disk(self.folder / f"{name}-disk", size))
        return self.disks[name]

    def _new_postgres(self):
        postgres = Postgres(max_wal_size="32MB", min_wal_size="32MB")
        self.callback(shutil.rmtree, postgres.folder, ignore_errors=True)
        # Only the data, so that the server's log can tell of the full disk.
        self.disks["database"] = self.enter_context(small_disk(postgres.folder / "disk", "256m"))
        owner = postgres.folder.stat()
        os.chown(self.disks["database"], owner.st_uid, owner.st_gid)
        postgres.data = self.disks["database"] / "data"
        return postgres

    def _own_settings(self, name):
        self.clocks[name] = clock = self.folder / f"{name}.clock"
        clock.write_bytes(struct.pack("q", 0))
        self.yard.env |= {"CHAOS_CLOCK": str(clock), "PYTHONPATH": f"{HERE / 'clock'}{os.pathsep}{ROOT}"}
        if name.startswith("node"):
            return {"node_state_dir": self._disk(name, "64m") / "state"}
        if name.startswith("scheduler") and not self.postgres:
            return {"database": self._disk("database", "128m") / "taskyard.db"}
        return {}

    def _node_config(self):
        agent, server = HERE / "agent.py", self.server
        (token := self.folder / "git-token").write_text(server.push_token)
        return f"""
slots = 4
drain_seconds = 1
checkpoint_seconds = 2
question_grace_seconds = {GRACE_SECONDS}
repos = {toml(list(self.branches))}
[executors.agent]
kind = "acp"
command = {toml([os.path.realpath(sys.executable), "-I", "-S", str(agent)])}
readable = {toml([str(agent)])}
[repositories."{server.url}/*"]
ca_file = "{server.ca_file}"
token_file = "{token}"
push = {{token_file = "{token}"}}
"""
