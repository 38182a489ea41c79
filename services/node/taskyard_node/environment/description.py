"""What `taskyard env` shows of an environment."""

import asyncio
from collections.abc import Sequence

from taskyard_node.environment.detect import suggested_checks
from taskyard_node.environment.prepare.preparer import Preparer
from taskyard_node.workdir import RepositoryWorkdir

Description = dict[str, str | list[str]]


async def checks_to_try(preparer: Preparer, named: Sequence[str]) -> list[str]:
    """Those that were named, or else the repository's own, or else the usual ones of its kind."""
    plan = preparer.plan
    if checks := list(named or plan.rules.verify):
        return checks
    return await asyncio.to_thread(suggested_checks, plan.snapshot) if plan.is_trusted else []


def describe(preparer: Preparer, workdir: RepositoryWorkdir, checks: list[str]) -> Description:
    rules, recipe = preparer.plan.rules, preparer.plan.recipe
    return {
        "repository": workdir.repository.location,
        "commit": workdir.began,
        "isolation": preparer.access_policy.isolation.mode,
        "detected": recipe.detected,
        "setup": recipe.setup,
        "inputs": [] if not recipe.setup else ["**"] if recipe.inputs is None else list(recipe.inputs),
        "path": [each.replace("{work}", ".").replace("{home}", "~") for each in recipe.path],
        "variables": list(rules.env),
        "secrets": list(rules.secrets),
        "hosts": list(dict.fromkeys([*rules.hosts, *preparer.reached.read()])),
        "services": list(rules.services),
        "copy": list(preparer.copies),
        "protect": list(rules.protect),
        "verify": checks,
    }


def as_lines(description: Description) -> list[tuple[str, str]]:
    return [
        (name, each if isinstance(each, str) else "  ".join(each))
        for name, each in description.items()
        if each
    ]
