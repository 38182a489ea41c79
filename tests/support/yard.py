"""A real installation in a scratch folder: separate processes on loopback ports."""

import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path
from signal import SIGKILL, SIGTERM

from platformdirs import user_cache_path

from tests.support.programs import ROOT
from tests.support.waiting import PATIENCE, until

# Below the kernel's range for outgoing connections, and apart for each process, so that a port
# stays free while its owner restarts.
_ports = itertools.cycle(range(10_000 + os.getpid() % 100 * 200, 10_200 + os.getpid() % 100 * 200))
_claims = []


def free_port():
    while True:
        port = next(_ports)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))  # The UDP twin tells other test processes that it is spoken for.
            with socket.create_server(("127.0.0.1", port)):
                _claims.append(claim)
                del _claims[:-100]
                return port
        except OSError:
            claim.close()


def free_address():
    return f"127.0.0.1:{free_port()}"


class Service:
    """One process, which can be killed and started again."""

    def __init__(self, argv, env, log, cwd, ready):
        self.argv, self.env, self.log, self.cwd, self.ready = argv, env, log, cwd, ready
        self.process = None

    @property
    def pid(self):
        return self.process.pid

    def start(self, wait=True):
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                self.argv,
                env=self.env,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.wait_ready() if wait else self

    def wait_ready(self):
        self.wait_for(self.ready)
        return self

    def output(self):
        """What it has logged since it last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_for(self, event):
        def logged():
            exited = self.process.poll() is not None
            found = f'"event": "{event}"' in self.output()
            assert found or not exited, f"{self.log.stem} exited:\n{self.output()}"
            return found

        until(logged, f"{self.log.stem} to log {event!r}")

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self, number=SIGTERM):
        self.signal(number)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(SIGKILL)


class Yard:
    """Settings are those of config.toml, such as lease_seconds=2."""

    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        (self.home / "secrets").mkdir(parents=True)
        self.address, self.http_address, self.scheduler_address = (free_address() for _ in range(3))
        self.token, self.node_token, self.link_token = (f"opr_{secrets.token_hex(32)}" for _ in range(3))
        self.secret_key = f"tyk_{secrets.token_hex(32)}"
        for name in ("token", "node_token", "link_token", "secret_key"):
            (self.home / "secrets" / name).write_text(getattr(self, name))
        config = {
            "address": self.address,
            "gateway_listen": self.address,
            "http_listen": self.http_address,
            "scheduler_listen": self.scheduler_address,
            "schedulers": [self.scheduler_address],
            **settings,
        }
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in config.items())
        (self.home / "config.toml").write_text("".join(lines))
        (self.folder / "user").mkdir()
        self.env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(self.folder / "user"),
            "XDG_CACHE_HOME": str(user_cache_path()),  # Or each node would scan /usr anew.
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(ROOT),
            "TASKYARD_HOME": str(self.home),
        }
        self.services = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for service in reversed(self.services):
            if service.process.poll() is None:
                service.kill()

    def start(self):
        """Start one scheduler and one gateway."""
        self.scheduler = self.start_scheduler(wait=False)
        self.gateway = self.start_gateway(wait=False)
        self.scheduler.wait_ready()
        self.gateway.wait_ready()
        return self

    def start_scheduler(self, wait=True, **settings):
        return self._start("scheduler", "listening", wait, settings)

    def start_gateway(self, wait=True, **settings):
        return self._start("gateway", "linked", wait, settings)

    def start_node(self, config="", wait=True, env=None, **settings):
        """Start a node with this TOML config and a state folder of its own."""
        name = f"node-{len(self.services)}"
        (self.folder / f"{name}.toml").write_text(config)
        own = {"node_config": self.folder / f"{name}.toml", "node_state_dir": self.folder / name}
        return self._start("node", "registered", wait, own | settings, env)

    def _start(self, role, ready, wait, settings, env=None):
        overrides = {f"TASKYARD_{key.upper()}": str(value) for key, value in settings.items()}
        log = self.folder / f"{role}-{len(self.services)}.log"
        argv = [sys.executable, "-m", f"taskyard_{role}"]
        self.services.append(Service(argv, self.env | overrides | (env or {}), log, self.folder, ready))
        return self.services[-1].start(wait)

    def client(self, **options):
        from taskyard import AsyncClient
        from taskyard.home import Home

        return AsyncClient(**{"home": Home(self.home), **options})

    def cli(self, *arguments, check=True, input="", env=None, cwd=None):
        """Run the taskyard command to its end."""
        done = subprocess.run(
            [sys.executable, "-m", "taskyard_cli", *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=cwd or self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    def log_tails(self):
        return "".join(f"--- {each.log.stem}\n{each.output()[-3000:]}" for each in self.services)
