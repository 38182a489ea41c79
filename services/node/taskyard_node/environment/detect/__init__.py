"""Works out how to set a repository up, from its manifests.

Each ecosystem's module has MANIFESTS, `projects` for what it finds, and `recognise` for a written command.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from taskyard_node.environment.detect import cargo, go, gradle, javascript, maven, python, written
from taskyard_node.environment.detect.project import Project, cd, script, unique
from taskyard_node.environment.detect.tree import MAX_PROJECTS, VERSION_FILES, WHOLE_TREE, Tree
from taskyard_node.environment.recipe import Recipe
from taskyard_node.environment.rules import RULES_FILE, Rules
from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.environment.source.snapshot import Snapshot

# JavaScript is first because other builds often bundle its output.
_ECOSYSTEMS = (javascript, python, cargo, go, maven, gradle)

#: With a recipe's own inputs, all the paths that `recipe_for` rests on.
MANIFESTS = Patterns(
    unique([f"/{RULES_FILE}", *VERSION_FILES, *(name for each in _ECOSYSTEMS for name in each.MANIFESTS)])
)


def recipe_for(rules: Rules, snapshot: Snapshot) -> Recipe:
    if rules.setup is False:
        return Recipe()
    tree = Tree(snapshot)
    found, left_out = _projects(tree)
    recipe = _combine(found)
    if left_out:
        recipe = replace(recipe, detected=f"{recipe.detected}; {left_out} more projects need a written setup")
    if rules.setup is not None:
        # What `taskyard env --write` saved means what it did when it was detected.
        saved = rules.setup.strip() == recipe.setup
        recipe = replace(recipe, detected="") if saved else _written(rules.setup, tree, found)
    if rules.inputs is not None and recipe.setup:
        return replace(recipe, inputs=rules.inputs)
    return recipe if recipe.inputs is not None else replace(recipe, portable=None, rebuild="")


def suggested_checks(snapshot: Snapshot) -> list[str]:
    found, _ = _projects(Tree(snapshot))
    return [" && ".join([*cd(each.folder), check]) for each in found for check in each.checks]


def _projects(tree: Tree) -> tuple[list[Project], int]:
    """The outermost projects, and how many more there are."""
    found: list[Project] = [project for each in _ECOSYSTEMS for project in each.projects(tree)]
    found.sort(key=lambda each: len(each.folder.split("/")) if each.folder else 0)
    return found[:MAX_PROJECTS], len(found[MAX_PROJECTS:])


def _combine(projects: Sequence[Project]) -> Recipe:
    if not projects:
        return Recipe()
    inputs = unique(pattern for each in projects for pattern in each.inputs)
    builds = any(each.builds or each.rebuild for each in projects)
    return Recipe(
        setup=script([(each.folder, [*filter(None, [each.bootstrap]), *each.steps]) for each in projects]),
        inputs=None if WHOLE_TREE in inputs else inputs,
        detected=", ".join(each.label for each in projects),
        portable=unique(pattern for each in projects for pattern in each.portable) if builds else None,
        rebuild=script(list(dict.fromkeys((each.folder, tuple(each.rebuild)) for each in projects))),
        path=unique(folder for each in projects for folder in each.path),
        env={name: value for each in projects for name, value in each.env.items()},
        tools=unique(tool for each in projects for tool in each.tools),
    )


def _written(setup: str, tree: Tree, found: list[Project]) -> Recipe:
    known: list[Project] = []
    commands = written.commands(setup)
    understood = commands is not None
    for folder, words in commands or ():
        project = next(filter(None, (each.recognise(tree, folder, words) for each in _ECOSYSTEMS)), None)
        if project:
            known.append(project)
        else:
            understood = False
    around = written.access_policy(setup, tree, [*known, *found])
    recipe = replace(_combine([*known, *found, around]), setup="\n".join([*around.steps, setup]), detected="")
    if not written.runs(setup, "uv sync"):
        recipe = replace(recipe, env={k: v for k, v in recipe.env.items() if k != python.NO_SYNC})
    if understood and known:
        exact = _combine([*known, around])
        return replace(recipe, inputs=exact.inputs, portable=exact.portable, rebuild=exact.rebuild)
    # What the other commands add is unknown, so all is kept. With written inputs, builds still run again.
    seen = {(each.folder, each.manager) for each in known}
    named = [each for each in found if re.search(rf"\b{each.manager}\b", setup)]
    building = _combine([*known, *(each for each in named if (each.folder, each.manager) not in seen)])
    return replace(recipe, inputs=None, portable=None, rebuild=building.rebuild)
