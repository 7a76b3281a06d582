"""Severity, escalation, why an episode ended, and what a shelving covers."""

import sqlalchemy as sa
from alembic import context, op

from cmkit.store.column_types import Time

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _fault_tables()
    if context.config.attributes["on_box"]:
        _box_tables()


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
