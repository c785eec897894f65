"""The tables of releases and rollouts. A release is known by its bundle's digest."""

import sqlalchemy as sa

from cloud_trainer.fleet.database.tables import metadata

releases = sa.Table(
    "releases",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("notes", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("key_id", sa.Text, nullable=False),
    sa.Column("min_agent_version", sa.Text, nullable=False),
    sa.Column("appliance_model", sa.Text),  # the short digests that results and scores carry
    sa.Column("segment_model", sa.Text, index=True),
    sa.Column("appliance_names", sa.JSON, nullable=False),
    sa.Column("segment_spec", sa.Text),
)

# The signed bundle and the models' reports. They live here so that every collector, and every backup, has them.
release_files = sa.Table(
    "release_files",
    metadata,
    sa.Column("release", sa.ForeignKey("releases.digest"), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

assignments = sa.Table(
    "assignments",
    metadata,
    sa.Column("gateway", sa.ForeignKey("gateways.name"), primary_key=True),
    sa.Column("release", sa.ForeignKey("releases.digest"), index=True),
    sa.Column("sequence", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("register_version", sa.BigInteger, nullable=False, server_default="0"),
    # When to send it again; null once the gateway has it, and 0 if it has changed since it was last signed.
    sa.Column("send_at", sa.BigInteger, index=True),
    # Nothing is sent: the gateway has yet to report, or runs what a restored database does not know that it assigned.
    sa.Column("held", sa.Boolean, nullable=False, server_default=sa.false()),
    # The rest is from the gateway's latest report.
    sa.Column("reported_sequence", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("running", sa.Text, index=True),
    sa.Column("trouble", sa.Text),
)

household_releases = sa.Table(
    "household_releases",
    metadata,
    sa.Column("household_id", sa.ForeignKey("households.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("release", sa.ForeignKey("releases.digest"), nullable=False),
)

rollouts = sa.Table(
    "rollouts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("release", sa.ForeignKey("releases.digest"), nullable=False),
    sa.Column("plan", sa.JSON, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("under_way", sa.Boolean, unique=True),  # true or null, so the database allows only one at a time
    sa.Column("reason", sa.Text, nullable=False, server_default=""),
    sa.Column("stage", sa.Integer, nullable=False, server_default="0"),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Column("stage_started_at", sa.BigInteger, nullable=False),
    sa.Column("ended_at", sa.BigInteger),
)

rollout_members = sa.Table(
    "rollout_members",
    metadata,
    sa.Column("rollout", sa.ForeignKey("rollouts.id"), primary_key=True),
    sa.Column("gateway", sa.ForeignKey("gateways.name"), primary_key=True, index=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("stage", sa.Integer),
    sa.Column("previous", sa.ForeignKey("releases.digest")),
    sa.Column("active_at", sa.BigInteger),
    sa.Column("detail", sa.Text, nullable=False, server_default=""),
    sa.Index(None, "rollout", "status", "stage"),
)
