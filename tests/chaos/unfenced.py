"""A scheduler with its fencing taken out, to show that the checker notices."""

import sys

from taskyard_scheduler.main import main
from taskyard_scheduler.store import writes
from taskyard_scheduler.store.backends import election, postgres_sql

if __name__ == "__main__":
    postgres_sql.FENCE = postgres_sql.FENCE.replace("epoch = $1", "epoch >= $1")
    # Ending a silent leader's session would hide the fault, and so would a clash of primary keys.
    election._EVICT = "SELECT $1::bigint, $2::bigint"
    for statement in vars(writes).values():
        if (
            isinstance(statement, writes.Statement)
            and statement.mode is writes.Mode.INSERT
            and statement.values
        ):
            object.__setattr__(statement, "mode", writes.Mode.UPSERT)
    sys.exit(main())
