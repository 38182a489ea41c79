"""The optional parts of the node protocol. A task that needs one goes only to a node that declares it."""

# Its deliveries give a verdict, and land no more than was approved.
LANDING = "landing"
# It acts on TaskSpec.rebase.
REBASE = "rebase"

FEATURES = frozenset({LANDING, REBASE})
