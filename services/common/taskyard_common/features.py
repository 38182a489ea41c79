"""The optional parts of the node protocol. A task that needs one goes only to a node that declares it."""

# Its deliveries give a verdict, and land no more than was approved.
LANDING = "landing"
# It takes several deliveries to one branch at once, and lands them in the order of their assignments.
CHECK_AHEAD = "check_ahead"
# It acts on TaskSpec.rebase.
REBASE = "rebase"
# It posts webhook deliveries in the formats of chats.
NOTICES = "notices"
# It acts on TaskSpec.network.
NARROW_NETWORK = "narrow_network"
# Its operator lets a task ask for the whole internet.
OPEN_NETWORK = "open_network"
# It acts on a task's model and effort.
MODELS = "models"
# It gives a task its attachments.
ATTACHMENTS = "attachments"
# It starts from a submitter's uncommitted edits, and lands work that did.
UNCOMMITTED = "uncommitted"
# Its agents get the project's instructions and skills.
GUIDANCE = "guidance"
# It gives a run the answers to the questions of earlier runs.
QUESTIONS = "questions"
# It checkpoints and hands back the attempts in ConnectResponse.stops.
STOPS = "stops"

FEATURES = frozenset(
    {
        STOPS,
        QUESTIONS,
        GUIDANCE,
        MODELS,
        ATTACHMENTS,
        UNCOMMITTED,
        NARROW_NETWORK,
        OPEN_NETWORK,
        NOTICES,
        LANDING,
        CHECK_AHEAD,
        REBASE,
    }
)
