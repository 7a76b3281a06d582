"""Severity, escalation, why an episode ended, and what a shelving covers."""

import sqlalchemy as sa
from alembic import context, op

from cmkit.store.column_types import Time, Words

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    if (dialect := op.get_context().dialect.name) in ("mysql", "mariadb"):
        _mysql_columns()
    elif dialect == "mssql":
        _sql_server_columns()
    _fault_tables()
    _forecasts()
    if context.config.attributes["on_box"]:
        _box_tables()
        _thinned_samples()
        _condition_tables()


def _mysql_columns() -> None:
    """Any script, names that differ in case, and fractions of a second."""
    for part in ("episodes", "evidence", "candidates", "events", "out_of_service"):
        table = f"cmkit_{part}"
        op.execute(f"ALTER TABLE {table} CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin")
        for column in sa.inspect(op.get_bind()).get_columns(table):
            if isinstance(column["type"], sa.DateTime):
                nullable = column["nullable"]
                op.alter_column(table, column["name"], type_=Time(), existing_nullable=nullable)


def _sql_server_columns() -> None:
    """Names become NVARCHAR. SQL Server changes no column that is in an index or a key."""
    indexes = {
        "cmkit_episodes_asset": ["asset", "started_at"],
        "cmkit_episodes_unseen": ["acknowledged_at", "muted", "asset"],
    }
    for index in indexes:
        op.drop_index(index, "cmkit_episodes")
    for table in ("cmkit_episodes", "cmkit_events"):
        for column in ("box", "asset"):
            op.alter_column(table, column, type_=Words(200), existing_nullable=False)
    for index, columns in indexes.items():
        op.create_index(index, "cmkit_episodes", columns)
    op.rename_table("cmkit_out_of_service", "cmkit_old_service")
    op.create_table(
        "cmkit_out_of_service",
        sa.Column("asset", Words(200), primary_key=True),
        sa.Column("box", Words(200), primary_key=True),
        sa.Column("since", Time, nullable=False),
        sa.Column("actor", Words),
        sa.Column("note", Words),
    )
    op.execute("INSERT INTO cmkit_out_of_service SELECT * FROM cmkit_old_service")
    op.drop_table("cmkit_old_service")


def _fault_tables() -> None:
    for column in (
        sa.Column("severity", sa.String(16), nullable=False, server_default="warning"),
        sa.Column("escalated_at", Time),
        sa.Column("end_reason", sa.String(16)),
    ):
        op.add_column("cmkit_episodes", column)
    op.execute(
        """UPDATE cmkit_episodes SET severity = 'danger'
        WHERE id IN (SELECT episode_id FROM cmkit_evidence WHERE aspect IN ('high', 'low'))"""
    )


def _box_tables() -> None:
    op.create_table(
        "waveforms",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("asset", sa.Integer, nullable=False),
        sa.Column("signal", sa.Text, nullable=False),
        sa.Column("time", Time, nullable=False),
        sa.Column("episode_id", sa.Integer),
        sa.Column("rate", sa.Double, nullable=False),
        sa.Column("samples", sa.LargeBinary, nullable=False),
        sa.Column("spectra", sa.Text),
    )
    op.create_index("waveforms_episode", "waveforms", ["episode_id", "asset", "signal", "time"])
    op.create_table(
        "shelves",
        sa.Column("episode_id", sa.Integer, primary_key=True),
        sa.Column("signal", sa.Text, primary_key=True),
        sa.Column("severity", sa.Text, nullable=False),
        sa.Column("deviation", sa.Double),
    )
    op.execute(
        """INSERT INTO shelves
        SELECT id, coalesce(signal, ''), severity, actual - expected
        FROM cmkit_episodes LEFT JOIN cmkit_evidence ON episode_id = id AND place = 1
        WHERE shelved_until IS NOT NULL"""
    )


def _thinned_samples() -> None:
    op.create_table(
        "thinned",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("asset", sa.Integer, nullable=False),
        sa.Column("slot_ns", sa.Integer, nullable=False),
        sa.Column("rank", sa.Double, nullable=False),
        sa.Column("bytes", sa.Integer, nullable=False),
        sa.Column("tags", sa.Integer, nullable=False),
        sa.Column("times", sa.LargeBinary, nullable=False),
        sa.Column("readings", sa.LargeBinary, nullable=False),
    )
    op.create_index("thinned_slot", "thinned", ["asset", "slot_ns", "rank", "bytes"])
    op.create_index("thinned_rank", "thinned", ["rank", "asset", "bytes"])


def _forecasts() -> None:
    op.create_table(
        "cmkit_forecasts",
        sa.Column("episode_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("place", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, Words, nullable=False) for name in ("signal", "unit")),
        *(sa.Column(name, Time, nullable=False) for name in ("made_at", "since")),
        *(
            sa.Column(name, sa.Double, nullable=False)
            for name in ("per_month", "level", "expected", "limit_value")
        ),
        sa.Column("limit_kind", sa.String(16), nullable=False),
        *(sa.Column(name, Time) for name in ("earliest_at", "reaches_limit_at", "latest_at")),
        sa.Column("days_left", sa.Double),
        sqlite_with_rowid=False,
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mariadb_charset="utf8mb4",
        mariadb_collate="utf8mb4_bin",
    )


def _condition_tables() -> None:
    op.create_table(
        "condition_hours",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("hour", Time, primary_key=True),
        sa.Column("signal", sa.Integer, primary_key=True),
        *(sa.Column(n, sa.Double, nullable=False) for n in ("actual", "expected", "running_s")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "trend_days",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("day", Time, primary_key=True),
        sa.Column("signal", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("deviation", "expected")),
        sa.Column("baseline", sa.Text, nullable=False),
        *(
            sa.Column(name, sa.Double)
            for name in ("per_month", "trend_deviation", "limit_deviation", "limit_value")
        ),
        *(sa.Column(n, Time) for n in ("since", "earliest_at", "reaches_limit_at", "latest_at")),
        sqlite_with_rowid=False,
    )
