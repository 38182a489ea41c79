"""A bridge's process, and killing it at chosen moments."""

import sys
from itertools import count

from tests.support.waiting import until
from tests.support.yard import Service

_bridges = count()


def new_bridge(tenant, *arguments, env=None):
    """`taskyard bridge ...`, not yet started. The caller must end it."""
    yard = tenant.yard
    argv = [sys.executable, "-m", "taskyard_cli", "bridge", *map(str, arguments), "--project", tenant.project]
    log = yard.folder / f"bridge-{next(_bridges)}.log"
    return Service(argv, yard.env | (env or {}), log, yard.folder, "watching")


class Executioner:
    """Kills a bridge just before, and again just after, each step that `step_of` gives a new name."""

    def __init__(self, server, bridge, step_of):
        self.bridge, self.step_of, self.kills = bridge, step_of, []
        server.around = self._around

    def _around(self, request, apply):
        step = self.step_of(request)
        for moment in ("before", "after") if step else ():
            if (moment, step) not in self.kills:
                self.kills.append((moment, step))
                if moment == "after":
                    apply()
                self.bridge.process.kill()
                return "lose"
        return apply()

    def restart_until(self, condition, what):
        def met():
            if self.bridge.process.poll() is not None:
                assert self.bridge.process.returncode == -9, self.bridge.output()
                self.bridge.start(wait=False)
            return condition()

        return until(met, what)
