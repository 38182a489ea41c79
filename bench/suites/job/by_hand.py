"""The job in one lasting clone and home, with no sandbox, and the check in the agent's own folder."""

import os
import subprocess
import time

from bench.suites.job.project import PASSED_ON, PROMPT
from tests.support.agents import API_KEY, toml
from tests.support.programs import need
from tests.support.repos import ENVIRONMENT


class ByHand:
    def __init__(self, project, model):
        self._project = project
        self._work, home = (
            project.path.with_name(f"{project.path.name}-{each}") for each in ("work", "home")
        )
        self._work.mkdir()
        provider = {"base_url": f"{model.url}/v1", "wire_api": "responses", "env_key": "OPENAI_API_KEY"}
        settings = {
            "model": "scripted",
            "model_provider": "s",
            "model_providers": {"s": provider | {"name": "s"}},
            "sandbox_mode": "danger-full-access",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "features": {"plugins": False, "apps": False},
        }
        (home / ".codex").mkdir(parents=True)
        (home / ".codex/config.toml").write_text(
            "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
        )
        self._env = ENVIRONMENT | {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        self._env |= {"HOME": str(home), "LANG": "C.UTF-8", "OPENAI_API_KEY": API_KEY}
        self._env["PATH"] = os.pathsep.join([str(self._work / ".venv/bin"), os.environ["PATH"]])

    def install(self):
        self._run(f"git clone {self._project.path} . && {self._project.setup}")

    def run(self):
        project, is_cold = self._project, not any(self._work.iterdir())
        commands = {
            "checkout": f"git clone {project.path} ." if is_cold else "git pull --ff-only",
            "setup": project.setup if is_cold else "",
            "turn": f"{need('codex')} exec '{PROMPT}'",
            "checks": project.check,
            "result": "git commit --all --message Change",
            "merge": f"git -C {project.path} pull --ff-only {self._work}",
        }
        ends = {"queue": time.time()}
        for stage, command in commands.items():
            if command:
                self._run(command)
            ends[stage] = time.time()
        return ends["queue"], ends, ends["checks"] - ends["turn"]

    def _run(self, command):
        ran = subprocess.run(
            command, shell=True, cwd=self._work, env=self._env, input="", capture_output=True, text=True
        )
        assert ran.returncode == 0, f"{command}: {ran.stdout[-2000:]}{ran.stderr[-2000:]}"
