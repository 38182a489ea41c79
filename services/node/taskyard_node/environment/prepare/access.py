"""What a process in a checkout may see, and the variables that it gets."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import Access
from taskyard_node.environment.plan import Plan
from taskyard_node.environment.prepare.own_code import OwnCode
from taskyard_node.environment.prepare.project_secrets import ProjectSecrets
from taskyard_node.environment.prepare.toolchain import Toolchain
from taskyard_node.sandbox import Isolation
from taskyard_node.sandbox.variables import inherited
from taskyard_node.workdir.checkouts.checkout import Checkout

_REFERENCE = re.compile(r"\$(?:(PATH|HOME|PWD|TMPDIR)\b|\{(PATH|HOME|PWD|TMPDIR)\})")
# A project that calls a model gives these for its own tests. They would take over the agent's login.
_AGENTS_SETTINGS = re.compile(r"(ANTHROPIC|CLAUDE|CODEX|GEMINI|OPENAI|OPENCODE|OPENROUTER)_\w+")


@dataclass(frozen=True)
class AccessPolicy:
    """Builds the Access for each checkout of one attempt."""

    isolation: Isolation
    table: RepositoryConfig
    allow_hosts: tuple[str, ...]
    #: The submitter's own checkout, if it is on this machine.
    operator_checkout: Path | None
    secrets: ProjectSecrets

    def access(
        self, checkout: Checkout, tmp: Path, plan: Plan, toolchain: Toolchain, caches: Mapping[str, Path]
    ) -> Access:
        folder, home = checkout.folder, checkout.folder.path / "home"
        own = {"work": folder.work, "home": home, "tmp": tmp, "tools": folder.tools}
        access = Access(
            cwd=folder.work,
            home=home,
            tmp=tmp,
            writable=[folder.tools, *caches.values()],
            readable=[*checkout.readable, *self.table.mounts],
            allow_hosts=self.allow_hosts,
            mount_points=self.isolation.stable_paths(
                own | {f"caches/{name}": path for name, path in caches.items()}
            ),
        )
        known = {"PWD": folder.work, "HOME": home, "TMPDIR": tmp}
        values = {name: str(access.inside(path)) for name, path in known.items()}

        def placed(text: str) -> str:
            return text.replace("{work}", values["PWD"]).replace("{home}", values["HOME"])

        first = [*map(placed, plan.recipe.path), *toolchain.path]
        path = (toolchain.env.get("PATH") or inherited()["PATH"]).split(os.pathsep)
        code = OwnCode(plan.snapshot, self.operator_checkout, self.table.mounts, path)
        path = code.search_path(access)
        values["PATH"] = os.pathsep.join([*first, *path])
        env = {
            **toolchain.env,
            "PATH": os.pathsep.join(path),
            **{name: placed(value) for name, value in plan.recipe.env.items()},
        }
        for name, value in plan.rules.env.items():
            env[name] = _REFERENCE.sub(lambda found: values[found[1] or found[2]], value)
        env |= self.secrets.for_task
        env |= {name: str(access.inside(path)) for name, path in caches.items()}
        env |= code.python_variables(access, env)
        return replace(access, env=env, first_on_path=first, checkouts=code.checkouts)

    def for_agent(self, access: Access) -> Access:
        env = {
            name: value
            for name, value in access.env.items()
            if name in self.table.env or not _AGENTS_SETTINGS.fullmatch(name)
        }
        return replace(access, env=env)
