"""What one commit's environment is made of, worked out from its files and the node's config."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from taskyard_node.config.node import NodeConfig
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.environment.detect import MANIFESTS, recipe_for
from taskyard_node.environment.recipe import Recipe
from taskyard_node.environment.rules import RULES_FILE, Rules, read_rules
from taskyard_node.environment.source.links import resolve
from taskyard_node.environment.source.patterns import Patterns, exactly
from taskyard_node.environment.source.snapshot import GITLINK, SYMLINK, Snapshot
from taskyard_node.storage.paths import lineage


@dataclass(frozen=True)
class Plan:
    rules: Rules
    recipe: Recipe
    snapshot: Snapshot
    #: Stands for the content of the recipe's inputs.
    inputs_digest: str
    #: Whether the repository may choose what runs.
    is_trusted: bool
    notes: tuple[str, ...] = ()

    @cached_property
    def _inputs(self) -> Patterns:
        return Patterns(self.recipe.inputs or ())

    def holds_for(self, changed: Sequence[str]) -> bool:
        """Whether a commit that differs in just these paths has the same plan."""
        if self.recipe.setup and self.recipe.inputs is None:
            return not changed
        return not (MANIFESTS.among(changed) or self._inputs.among(changed))

    def for_commit(self, snapshot: Snapshot) -> "Plan":
        """The rules stay, for no task may change them. The inputs are that commit's own."""
        return _plan(self.rules, snapshot, self.is_trusted)

    def has_same_setup(self, other: "Plan") -> bool:
        return (self.recipe.setup, self.inputs_digest) == (other.recipe.setup, other.inputs_digest)


def read_plan(snapshot: Snapshot, config: NodeConfig, table: RepositoryConfig) -> Plan:
    """For the commit where work began. Blocking."""
    # The node's `copy` decides, and the file's is kept to say what it asks for in vain.
    overrides = {key: value for key, value in table.overrides().items() if key != "copy"}
    rules = read_rules(snapshot, overrides)
    if config.runs_any_check:
        return _plan(rules, snapshot, is_trusted=True)
    # A variable such as BASH_ENV or NODE_OPTIONS is as good as a command.
    allowed = rules.model_copy(
        update={
            "setup": rules.setup if "setup" in overrides else False,
            "verify": tuple(
                check for check in rules.verify if check in config.checks or "verify" in overrides
            ),
            "env": table.env,
            "secrets": tuple(table.secrets),
            "services": {name: each for name, each in rules.services.items() if name in table.services},
        }
    )
    left_out = [
        f"{key} in {RULES_FILE}"
        for key in ("verify", "env", "secrets", "services")
        if getattr(rules, key) != getattr(allowed, key)
    ]
    if "setup" not in overrides and (recipe := recipe_for(rules, snapshot)).setup:
        left_out.append(f"the setup for {recipe.detected}" if recipe.detected else f"setup in {RULES_FILE}")
    note = f"This node's free_form_checks is false, so it left out {', '.join(left_out)}"
    return replace(_plan(allowed, snapshot, is_trusted=False), notes=(note,) if left_out else ())


def _behind(inputs: Sequence[str], snapshot: Snapshot) -> list[str]:
    """Patterns for what these reach through links, and for the submodules that they may reach into."""
    patterns, found = Patterns(inputs), set[str]()
    for path, entry in snapshot.entries.items():
        if entry.mode in (SYMLINK, GITLINK):
            leads_in = any(line.lstrip("/").startswith(f"{path}/") for line in inputs)
            at_any_depth = any("*" in line.rpartition("/")[0] or "/" not in line[:-1] for line in inputs)
            if path in patterns or leads_in or (entry.mode == GITLINK and at_any_depth):
                found.update(resolve(snapshot, path))
    found |= {step for path in found for step in lineage(path) if step in snapshot.entries}
    return [exactly(path) for path in sorted(found) if path.partition("/")[0] not in ("", ".", "..")]


def _plan(rules: Rules, snapshot: Snapshot, is_trusted: bool) -> Plan:
    recipe, entries = recipe_for(rules, snapshot), snapshot.entries
    if not is_trusted:  # On PATH, the repository's files could stand in for the agent's own programs.
        recipe = replace(recipe, path=(), env={})
    if rules.inputs and recipe.setup:
        recipe = replace(recipe, inputs=(*rules.inputs, *_behind(rules.inputs, snapshot)))
    digest = hashlib.sha256()
    if recipe.setup:
        for path in entries if recipe.inputs is None else Patterns(recipe.inputs).among(entries):
            digest.update(repr((path, entries[path].mode, entries[path].blob)).encode())
    return Plan(rules, recipe, snapshot, digest.hexdigest(), is_trusted)
