"""The tables of both stores. A change here needs a migration; a test compares the two.

Times are seconds since 1970. Binary columns hold protobuf messages, which also keeps users' text,
with its NULs, out of text columns. There are no foreign keys: one writer keeps the rows consistent.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData()

# Only a key declared INTEGER is SQLite's row id, which needs no separate index.
Sequence = BigInteger().with_variant(Integer(), "sqlite")
# Byte order, as in SQLite: it is the quickest, and no upgrade of the system's locales can corrupt an index.
Name = Text().with_variant(Text(collation="C"), "postgresql")
# A task that has asked a question (FAILURE_CODE_NEEDS_INPUT), or waits for a pick. A query must have these
# very words for SQLite to use the index.
ASKING = text("(failure_code = 27 OR executor = 'taskyard/pick')")

tasks = Table(
    "tasks",
    metadata,
    Column("seq", Sequence, primary_key=True, autoincrement=False),
    Column("id", Name, nullable=False),
    Column("project", Name, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("created_by", Name, nullable=False),
    Column("status", SmallInteger, nullable=False),
    Column("executor", Name, nullable=False),
    Column("held", Boolean, nullable=False, server_default=false()),
    Column("wake_at", Double, nullable=False, server_default="0"),
    Column("due_at", Double, nullable=False),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("runs", Integer, nullable=False, server_default="0"),
    Column("node_id", Name, nullable=False, server_default=""),
    Column("token", Name, nullable=False, server_default=""),
    Column("started_at", Double, nullable=False, server_default="0"),
    Column("finished_at", Double, nullable=False, server_default="0"),
    Column("failure_code", SmallInteger, nullable=False, server_default="0"),
    # A SchedulingFields message.
    Column("terms", LargeBinary, nullable=False),
    Column("notes", LargeBinary),
    Column("result", LargeBinary),
    Index("tasks_by_status", "status", "project", "seq"),
    Index("tasks_held", "project", "seq", sqlite_where=text("held = 1"), postgresql_where=text("held")),
    Index("tasks_asking", "project", "seq", sqlite_where=ASKING, postgresql_where=ASKING),
)

# Apart from tasks, so that a change of status does not rewrite a large prompt.
specs = Table(
    "specs",
    metadata,
    Column("seq", Sequence, primary_key=True, autoincrement=False),
    Column("title", Name, nullable=False),
    Column("brief", LargeBinary),
    Column("spec", LargeBinary, nullable=False),
)

labels = Table(
    "labels",
    metadata,
    Column("project", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("value", Name, primary_key=True),
    Column("task_seq", BigInteger, primary_key=True),
    Index("labels_by_task", "task_seq"),
    sqlite_with_rowid=False,
)

dependencies = Table(
    "dependencies",
    metadata,
    Column("task_seq", BigInteger, primary_key=True),
    Column("place", Integer, primary_key=True),
    Column("dependency_seq", BigInteger, nullable=False),
    Index("dependents", "dependency_seq"),
    sqlite_with_rowid=False,
)

# Completed work that nobody has merged, replaced or dismissed.
unmerged = Table(
    "unmerged",
    metadata,
    Column("seq", Sequence, primary_key=True, autoincrement=False),
    Column("project", Name, nullable=False),
    Column("owner", Name, nullable=False),
    Column("is_shared", Boolean, nullable=False),
    Index("unmerged_by_owner", "project", "owner", "seq"),
    Index("unmerged_by_sharing", "project", "is_shared", "seq"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("project", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("task_seq", BigInteger, nullable=False),
    Index("keys_by_task", "task_seq"),
    sqlite_with_rowid=False,
)

# A row may hold many events: see event_rows.py.
events = Table(
    "events",
    metadata,
    Column("sequence", Sequence, primary_key=True, autoincrement=False),
    Column("task_seq", BigInteger, nullable=False),
    Column("project", Name, nullable=False),
    Column("type", SmallInteger, nullable=False),
    Column("status", SmallInteger, nullable=False),
    Column("time", Double, nullable=False),
    Column("run", Integer, nullable=False),
    Column("node_id", Name, nullable=False),
    Column("detail", LargeBinary),
    Column("members", LargeBinary),
    Index("events_by_task", "task_seq"),
)

# All that there is little of: projects, nodes, tokens, schedules and the like.
documents = Table(
    "documents",
    metadata,
    Column("kind", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("live", Boolean, nullable=False),
    Column("expires_at", Double),
    Column("body", LargeBinary, nullable=False),
    Index("documents_live", "kind", sqlite_where=text("live = 1"), postgresql_where=text("live")),
    Index("documents_by_expiry", "expires_at"),
)

# See roll_call.py.
schedulers = Table(
    "schedulers",
    metadata,
    Column("name", Name, primary_key=True),
    Column("key_ids", Name, nullable=False),
    Column("doubted", Boolean, nullable=False),
)

log_chunks = Table(
    "log_chunks",
    metadata,
    Column("task_seq", BigInteger, primary_key=True),
    Column("run", Integer, primary_key=True),
    # One past the last entry, so that a reader's position seeks to the chunk that holds it.
    Column("end_index", BigInteger, primary_key=True),
    Column("size", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

_UNFINISHED = text("description IS NULL")
artifacts = Table(
    "artifacts",
    metadata,
    Column("id", Name, primary_key=True),
    Column("project", Name, nullable=False),
    Column("task_seq", BigInteger, nullable=False),
    Column("run", Integer, nullable=False),
    Column("kind", SmallInteger, nullable=False),
    Column("name", Name, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    # The Artifact message. It is null until the upload is whole.
    Column("description", LargeBinary),
    Index("artifacts_by_task", "task_seq", "run", "name"),
    Index("artifacts_unfinished", "created_at", sqlite_where=_UNFINISHED, postgresql_where=_UNFINISHED),
)

artifact_chunks = Table(
    "artifact_chunks",
    metadata,
    Column("artifact_id", Name, primary_key=True),
    Column("end_offset", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# One row, which PostgreSQL's schedulers contend for. See election.py.
leader = Table(
    "leader",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("epoch", BigInteger, nullable=False),
    Column("beat", BigInteger, nullable=False),
)
