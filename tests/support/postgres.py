"""A private PostgreSQL server on a loopback port, from Debian's or conda-forge's binaries.

with Postgres() as server:
    yard = Yard(folder, database=server.new_database())
"""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import need, need_named_user
from tests.support.waiting import PATIENCE, until
from tests.support.yard import free_port


class Postgres:
    """Started on entry. Settings are those of postgresql.conf; commits are durable, as by default."""

    def __init__(self, **settings):
        self.programs = Path(need("initdb")).resolve().parent
        need_named_user("initdb")
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "jit": "off",
            **settings,
        }
        self.process = None
        self._numbers = itertools.count(1)
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="taskyard-postgres-"))
        self.data, self.log = self.folder / "data", self.folder / "server.log"
        self.as_owner = {"cwd": self.folder, "env": {"LC_ALL": "C"}, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error):
        self.close()

    @property
    def pid(self):
        return self.process.pid

    def start(self):
        if not self.data.exists():
            options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
            self._run("initdb", "-D", self.data, *options)
        settings = (f"--{name}={value}" for name, value in self.settings.items())
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [self.programs / "postgres", "-D", self.data, *settings],
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.as_owner,
            )
        until(self._is_ready, "PostgreSQL to accept connections")
        return self

    def revive(self):
        """Wait for it to recover, and start it again if it has given up, as it may on a full disk."""
        until(lambda: self.process.poll() is not None or self._accepts(), "PostgreSQL to recover")
        if self.process.poll() is not None:
            self.start()

    def stop(self, crash=False):
        """With `crash`, stop with no checkpoint, so that the next start has to recover."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait(PATIENCE)

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)  # An interrupted initdb is still tidying up.

    def url(self, database="postgres", address=None):
        """`address` is that of a proxy in front of the server."""
        return f"postgresql://postgres@{address or self.address}/{database}"

    def new_database(self, address=None):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name, address)

    def sql(self, statement, url=None):
        """What psql prints for the statement: a line for each row, with | between the columns."""
        return self._run("psql", "-XAtq", "-c", statement, url or self.url()).strip()

    def _is_ready(self):
        assert self.process.poll() is None, f"PostgreSQL exited:\n{self.log.read_text()[-3000:]}"
        return self._accepts()

    def _accepts(self):
        probe = [self.programs / "pg_isready", "-q", "-d", self.url()]
        return subprocess.run(probe, **self.as_owner).returncode == 0

    def _run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **self.as_owner)
        assert done.returncode == 0, f"{program} failed:\n{done.stderr}"
        return done.stdout
