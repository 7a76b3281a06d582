"""The first schema."""

import sqlalchemy as sa
from alembic import context, op

from cmkit.store.column_types import Time, Words

revision = "0001"
down_revision = None


def upgrade() -> None:
    _fault_tables()
    if context.config.attributes["on_box"]:
        _box_tables()


def _fault_tables() -> None:
    op.create_table(
        "cmkit_episodes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("uid", sa.String(64), nullable=False),
        sa.Column("box", Words(200), nullable=False),
        sa.Column("local_id", sa.Integer),
        sa.Column("asset", Words(200), nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("subject", Words, nullable=False),
        sa.Column("started_at", Time, nullable=False),
        sa.Column("started_unix", sa.Double, nullable=False),
        sa.Column("ended_at", Time),
        sa.Column("duration_s", sa.Double),
        sa.Column("peak_score", sa.Double),
        sa.Column("score_limit", sa.Double),
        sa.Column("mode", Words),
        sa.Column("top_signal", Words),
        sa.Column("model", Words),
        sa.Column("muted", sa.Boolean, nullable=False),
        sa.Column("acknowledged_at", Time),
        sa.Column("acknowledged_by", Words),
        sa.Column("acknowledged_after_s", sa.Double),
        sa.Column("shelved_until", Time),
        sa.Column("closed_at", Time),
        sa.Column("verdict", sa.String(16)),
        sa.Column("fault_name", Words),
        sa.Column("work_order", Words),
        sa.Column("note", Words),
        sa.Column("message", Words, nullable=False),
        sa.Index("cmkit_episodes_asset", "asset", "started_at"),
        sa.Index("cmkit_episodes_end", "ended_at"),
        sa.Index("cmkit_episodes_shelf", "shelved_until"),
        sa.Index("cmkit_episodes_start", "started_at"),
        sa.Index("cmkit_episodes_uid", "uid", unique=True),
        sa.Index("cmkit_episodes_unseen", "acknowledged_at", "muted", "asset"),
    )
    op.create_table(
        "cmkit_evidence",
        sa.Column("episode_id", sa.Integer, primary_key=True),
        sa.Column("place", sa.Integer, primary_key=True),
        sa.Column("signal", Words, nullable=False),
        sa.Column("unit", Words, nullable=False),
        sa.Column("aspect", sa.String(16), nullable=False),
        sa.Column("actual", sa.Double),
        sa.Column("expected", sa.Double),
        sa.Column("share", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cmkit_candidates",
        sa.Column("episode_id", sa.Integer, primary_key=True),
        sa.Column("place", sa.Integer, primary_key=True),
        sa.Column("mode", Words, nullable=False),
        sa.Column("distance", sa.Double),
        sa.Column("angles", sa.JSON, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cmkit_events",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("box", Words(200), nullable=False),
        sa.Column("asset", Words(200), nullable=False),
        sa.Column("episode_id", sa.Integer),
        sa.Column("action", sa.String(16), nullable=False),
        sa.Column("time", Time, nullable=False),
        sa.Column("actor", Words),
        sa.Column("message", Words),
        sa.Index("cmkit_events_episode", "episode_id"),
    )
    op.create_table(
        "cmkit_out_of_service",
        sa.Column("asset", Words(200), primary_key=True),
        sa.Column("box", Words(200), primary_key=True),
        sa.Column("since", Time, nullable=False),
        sa.Column("actor", Words),
        sa.Column("note", Words),
    )


def _box_tables() -> None:
    op.create_table(
        "meta",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
        sa.Column("written_at", Time, nullable=False),
    )
    op.create_table(
        "outbox",
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("event", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "cursors",
        sa.Column("sink", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("asset", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("file", sa.Text, nullable=False),
        sa.Column("created_at", Time, nullable=False),
        sa.Column("activated_at", Time),
        sa.Column("activated_by", sa.Text),
        sa.Column("summary", sa.JSON, nullable=False),
    )
    op.create_table(
        "names",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
    )
    op.create_table(
        "status",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("last_data_at", Time),
        sa.Column("score", sa.Double),
        sa.Column("score_limit", sa.Double),
        sa.Column("progress", sa.Double),
        sa.Column("model", sa.Text),
        sa.Column("period_s", sa.Double),
        sa.Column("note", sa.Text),
        sa.Column("units", sa.JSON, nullable=False),
    )
    op.create_table(
        "states",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("time", Time, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "checkpoints",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "recent_samples",
        sa.Column("asset", sa.Integer, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("tags", sa.Integer, nullable=False),
        sa.Column("times", sa.LargeBinary, nullable=False),
        sa.Column("readings", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "chunks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("asset", sa.Integer, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("first_ns", sa.Integer, nullable=False),
        sa.Column("last_ns", sa.Integer, nullable=False),
        sa.Column("tags", sa.Integer, nullable=False),
        sa.Column("times", sa.LargeBinary, nullable=False),
        sa.Column("readings", sa.LargeBinary, nullable=False),
        sa.Index("chunks_asset", "asset", "position", "count", "first_ns", "last_ns"),
    )
    op.create_table(
        "recent_scores",
        sa.Column("time", Time, primary_key=True),
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("score", sa.Double),
        sa.Column("score_limit", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "scores",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("time", Time, primary_key=True),
        sa.Column("score", sa.Double),
        sa.Column("score_limit", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "score_hours",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("hour", Time, primary_key=True),
        sa.Column("peak_score", sa.Double),
        sa.Column("score_limit", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "signal_hours",
        sa.Column("asset", sa.Integer, primary_key=True),
        sa.Column("hour", Time, primary_key=True),
        sa.Column("signal", sa.Integer, primary_key=True),
        sa.Column("low", sa.Double, nullable=False),
        sa.Column("high", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "kept",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("episode_id", sa.Integer, nullable=False),
        sa.Column("tags", sa.Integer),
        sa.Column("times", sa.LargeBinary, nullable=False),
        sa.Column("readings", sa.LargeBinary, nullable=False),
        sa.Index("kept_episode", "episode_id"),
    )
