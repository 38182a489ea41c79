"""A private PgBouncer in transaction mode, in front of a Postgres."""

import socket
import subprocess

from tests.support.programs import need
from tests.support.waiting import until
from tests.support.yard import free_port


class PgBouncer:
    """It hands out its few sessions in turn, so whatever relies on keeping one fails at once."""

    def __init__(self, postgres, **settings):
        self.postgres, self.program, self.port = postgres, need("pgbouncer"), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = postgres.folder / f"pgbouncer-{self.port}"
        self.settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "default_pool_size": 5,
            "server_round_robin": 1,
            **settings,
        }

    def __enter__(self):
        self.folder.mkdir()
        config = self.folder / "pgbouncer.ini"
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.postgres.port} user=postgres", "[pgbouncer]"]
        config.write_text(
            "\n".join([*lines, *(f"{name} = {value}" for name, value in self.settings.items())]) + "\n"
        )
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [self.program, config], stdout=log, stderr=log, **self.postgres.as_owner
            )
        try:
            until(self._is_ready, "PgBouncer to listen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def new_database(self):
        return self.postgres.new_database(self.address)

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
