"""What `explain` says of a model or an effort that no node allows."""

from taskyard.errors import quoted
from taskyard_common.models import allows
from taskyard_scheduler.core.model.nodes import Node
from taskyard_scheduler.core.model.scheduling_spec import Requirement

_MOST_SHOWN = 10


def has_model(wanted: Requirement, node: Node) -> bool:
    return any(name in node.accounts and node.abilities.has_model(name, wanted) for name in wanted.executors)


def no_model(wanted: Requirement, nodes: list[Node]) -> tuple[str, str]:
    executor, choice = next(
        pair for pair in wanted.choices if any(pair[0] in node.accounts for node in nodes)
    )
    offers = [each for node in nodes for each in node.abilities.models or () if each.executor == executor]
    if fitting := [each for each in offers if allows(each.models, choice.model)]:
        what, value, allowed = "effort", choice.effort, {name for each in fitting for name in each.efforts}
    else:
        what, value, allowed = "model", choice.model, {name for each in offers for name in each.models}
    listed = ", ".join(sorted(allowed)[:_MOST_SHOWN]) or "none"
    return (
        f"No node allows the {what} {quoted(value)} for {quoted(executor)} (allowed: {listed})",
        f"Submit it with another {what}, or add this one to the executor's `{what}s` in a node's config",
    )
