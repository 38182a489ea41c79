"""Works out how to set a repository up, from its manifests."""

from taskyard_node.environment.patterns import Patterns
from taskyard_node.environment.recipe import Recipe
from taskyard_node.environment.rules import Rules
from taskyard_node.environment.snapshot import Snapshot

MANIFESTS = Patterns(["package.json", "package-lock.json", ".npmrc", "pyproject.toml", "requirements.txt"])


def recipe_for(rules: Rules, snapshot: Snapshot) -> Recipe:
    if rules.setup is False:
        return Recipe()
    found: dict[str, str] = {}
    if "package.json" in snapshot.entries:
        found["npm"] = (
            "npm ci" if "package-lock.json" in snapshot.entries else "npm install --no-package-lock"
        )
    wanted = {"pyproject.toml": "-e .", "requirements.txt": "-r requirements.txt"}
    if arguments := [words for name, words in wanted.items() if name in snapshot.entries]:
        found["pip"] = f"python3 -m venv .venv && .venv/bin/pip install {' '.join(arguments)} pytest"
    path = ("{work}/.venv/bin", "{work}/node_modules/.bin")
    tools = tuple({"npm": "node", "pip": "python3"}[name] for name in found)
    if rules.setup:
        return Recipe(rules.setup, rules.inputs, path=path, tools=tools)
    if not found:
        return Recipe()
    inputs = MANIFESTS.lines if rules.inputs is None else rules.inputs
    return Recipe(" && ".join(found.values()), inputs, ", ".join(found), path=path, tools=tools)


def suggested_checks(snapshot: Snapshot) -> list[str]:
    checks = {"pyproject.toml": "pytest", "package.json": "npm test"}
    return [check for name, check in checks.items() if name in snapshot.entries]
