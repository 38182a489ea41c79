"""The taskyard command as a person at a shell runs it: in the background, or on a terminal."""

import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import PATIENCE, until
from tests.support.yard import free_port

TASKYARD = [sys.executable, "-m", "taskyard_cli"]


class Shell:
    """A user with a home of their own, not yet made."""

    def __init__(self, folder, env=None, command=TASKYARD):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.command = command
        own = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TASKYARD_HOME": str(self.home)}
        self.env = {**own, "LANG": "C.UTF-8", "TERM": "xterm", **(env or {})}
        self.jobs = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for job in self.jobs:
            job.end()

    def run(self, *arguments, status=0):
        argv = [*self.command, *map(str, arguments)]
        done = subprocess.run(
            argv, env=self.env, cwd=self.folder, input="", capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == status, done.stderr
        return done

    def start(self, *arguments, terminal=False):
        self.jobs.append(Job([*self.command, *map(str, arguments)], self.env, self.folder, terminal))
        return self.jobs[-1]

    def up(self, *arguments, terminal=False):
        ports = [f"--{name}={free_port()}" for name in ("port", "http-port", "scheduler-port")]
        return self.start("up", *ports, *arguments, terminal=terminal)


class Job:
    """A running command whose two streams are read together, from a pipe or an 80-column terminal."""

    def __init__(self, argv, env, cwd, terminal):
        self._reader, writer = pty.openpty() if terminal else os.pipe()
        os.set_blocking(self._reader, False)
        if terminal:
            fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
            argv = [
                sys.executable,
                "-Sc",
                "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])",
                *argv,
            ]
        stdin = writer if terminal else subprocess.DEVNULL
        self.process = subprocess.Popen(argv, env=env, cwd=cwd, stdin=stdin, stdout=writer, stderr=writer)
        os.close(writer)
        self._seen = b""

    def output(self):
        with suppress(OSError):
            while data := os.read(self._reader, 65536):
                self._seen += data
        return self._seen.decode(errors="replace").replace("\r\n", "\n")

    def wait_for(self, text):
        def shown():
            exited = self.process.poll() is not None
            found = text in self.output()
            assert found or not exited, self.output()
            return found

        until(shown, f"{text!r} to be printed")
        return self

    def type(self, keys):
        os.write(self._reader, keys.encode())

    def wait(self):
        until(lambda: (self.output(), self.process.poll())[1] is not None, "the command to exit")
        assert "Traceback" not in self.output(), self.output()
        return self.process.returncode

    def services(self):
        """The children of `up`, by role."""
        found = {}
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                found |= {role: child for role in ("scheduler", "gateway", "node") if role in child.cmdline()}
        return found

    def end(self):
        if self.process.poll() is None:
            for child in [psutil.Process(self.process.pid), *self.services().values()]:
                with suppress(psutil.Error):
                    child.send_signal(signal.SIGKILL)
            self.process.wait()
        os.close(self._reader)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def only_line(done):
    """A refusal is one line on stderr and nothing on stdout."""
    assert done.returncode != 0
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line
