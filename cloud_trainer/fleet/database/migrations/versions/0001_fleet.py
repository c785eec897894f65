"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _gateways_and_results()
    _updates()
    _dashboard()


def _gateways_and_results() -> None:
    op.create_table(
        "audit_log",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("detail", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_log"),
    )
    op.create_index("ix_audit_log_subject", "audit_log", ["subject"])
    op.create_table(
        "demand",
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("segment", sa.Integer(), nullable=False),
        sa.Column("appliances", sa.JSON(), nullable=False),
        sa.Column("cells", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("day", "segment", name="pk_demand"),
    )
    op.create_table(
        "gateways",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("group_name", sa.Text()),
        sa.Column("enrolled_at", sa.BigInteger()),
        sa.Column("revoked_at", sa.BigInteger()),
        sa.Column("certificate_expires_at", sa.BigInteger()),
        sa.Column("resend_since", sa.BigInteger()),
        sa.Column("register_version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("refused", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("online", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("last_seen", sa.BigInteger()),
        sa.Column("clock_skew_s", sa.BigInteger()),
        sa.Column("agent_version", sa.Text()),
        sa.Column("households", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("readings", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("outbox", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("dropped", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("rejected", sa.JSON(), server_default="{}", nullable=False),
        sa.Column("faults", sa.JSON(), server_default="[]", nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_gateways"),
    )
    op.create_index("ix_gateways_group_name", "gateways", ["group_name"])
    op.create_table(
        "households",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("occupancy", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("closed_at", sa.BigInteger()),
        sa.Column("account", sa.Text()),
        sa.Column("feeder", sa.Text()),
        sa.Column("tariff", sa.Text()),
        sa.Column("opt_out", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("scored_on", sa.Date()),
        sa.Column("segment", sa.Integer(), server_default="-1", nullable=False),
        sa.Column("probability", sa.Double()),
        sa.Column("provisional", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("atypical", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("net_metered", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("last_start", sa.BigInteger()),
        sa.Column("daily_wh", sa.Double()),
        sa.Column("always_on_w", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_households"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_households_account", "households", ["account"])
    op.create_index("ix_households_daily_wh", "households", ["daily_wh"])
    op.create_index("ix_households_feeder", "households", ["feeder"])
    op.create_index("ix_households_gateway_name", "households", ["gateway", "name"])
    op.create_index("ix_households_last_start", "households", ["last_start"])
    op.create_index("ix_households_name", "households", ["name"])
    op.create_index("ix_households_segment_daily_wh", "households", ["segment", "daily_wh"])
    op.create_index("ix_households_tariff", "households", ["tariff"])
    op.create_table(
        "refusals",
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("messages", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("gateway", "reason", name="pk_refusals"),
    )
    op.create_table(
        "score_totals",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("previous_segment", sa.Integer(), nullable=False),
        sa.Column("segment", sa.Integer(), nullable=False),
        sa.Column("households", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("provisional", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("atypical", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("with_density", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("log_density_millinats", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("day", "model", "previous_segment", "segment", name="pk_score_totals"),
    )
    op.create_table(
        "settings",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_settings"),
    )
    op.create_table(
        "alerts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("household_id", sa.Integer()),
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), server_default="", nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("detail", sa.Text(), server_default="", nullable=False),
        sa.Column("acknowledged_by", sa.Text()),
        sa.Column("notified", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.ForeignKeyConstraint(["household_id"], ["households.id"], name="fk_alerts_household_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_alerts"),
        sa.UniqueConstraint("household_id", "kind", "subject", name="uq_alerts_household_id_kind_subject"),
    )
    op.create_index("ix_alerts_active_kind_time", "alerts", ["active", "kind", "time"])
    op.create_index("ix_alerts_gateway", "alerts", ["gateway"])
    op.create_table(
        "certificates",
        sa.Column("serial", sa.Text(), nullable=False),
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("issued_at", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("revoked_at", sa.BigInteger()),
        sa.Column("to_evict", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.ForeignKeyConstraint(["gateway"], ["gateways.name"], name="fk_certificates_gateway"),
        sa.PrimaryKeyConstraint("serial", name="pk_certificates"),
    )
    op.create_index("ix_certificates_gateway", "certificates", ["gateway"])
    op.create_index("ix_certificates_to_evict", "certificates", ["to_evict"])
    op.create_table(
        "journal",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_journal"),
    )
    op.create_table(
        "household_attributes",
        sa.Column("household_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["household_id"], ["households.id"], name="fk_household_attributes_household_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("household_id", "key", name="pk_household_attributes"),
    )
    op.create_index("ix_household_attributes_key_value", "household_attributes", ["key", "value"])
    op.create_table(
        "household_days",
        sa.Column("household_id", sa.Integer(), nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("segment", sa.Integer(), nullable=False),
        sa.Column("layout", sa.Text(), nullable=False),
        sa.Column("cells", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["household_id"], ["households.id"], name="fk_household_days_household_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("household_id", "day", name="pk_household_days"),
    )
    op.create_table(
        "household_summaries",
        sa.Column("household_id", sa.Integer(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("profile", sa.LargeBinary(), nullable=False),
        sa.Column("appliance_names", sa.JSON(), nullable=False),
        sa.Column("appliance_w", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["household_id"], ["households.id"], name="fk_household_summaries_household_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("household_id", name="pk_household_summaries"),
    )
    op.create_table(
        "placements",
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("household_id", sa.Integer()),
        sa.Column("erased", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.ForeignKeyConstraint(
            ["household_id"], ["households.id"], name="fk_placements_household_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("gateway", "name", "since", name="pk_placements"),
    )
    op.create_index("ix_placements_household_id", "placements", ["household_id"])
    op.create_table(
        "scores",
        sa.Column("household_id", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("segment", sa.Integer(), nullable=False),
        sa.Column("previous_segment", sa.Integer(), nullable=False),
        sa.Column("probabilities", sa.JSON(), nullable=False),
        sa.Column("features", sa.JSON(), nullable=False),
        sa.Column("log_density", sa.Double()),
        sa.Column("provisional", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("atypical", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("net_metered", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.ForeignKeyConstraint(["household_id"], ["households.id"], name="fk_scores_household_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("household_id", "day", name="pk_scores"),
    )
    op.create_table(
        "stale_summaries",
        sa.Column("household_id", sa.Integer(), nullable=False),
        sa.Column("changed_from", sa.BigInteger(), nullable=False),
        sa.Column("waiting_since", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["household_id"], ["households.id"], name="fk_stale_summaries_household_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("household_id", name="pk_stale_summaries"),
    )
    op.create_index("ix_stale_summaries_waiting_since", "stale_summaries", ["waiting_since"])
    if op.get_bind().dialect.name == "postgresql":
        # A day is rewritten every hour. Keep it in its row and uncompressed.
        op.execute("ALTER TABLE household_days SET (toast_tuple_target = 8160)")


def _updates() -> None:
    op.create_table(
        "releases",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("notes", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("min_agent_version", sa.Text(), nullable=False),
        sa.Column("appliance_model", sa.Text(), nullable=True),
        sa.Column("segment_model", sa.Text(), nullable=True),
        sa.Column("appliance_names", sa.JSON(), nullable=False),
        sa.Column("segment_spec", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("digest", name="pk_releases"),
        sa.UniqueConstraint("name", name="uq_releases_name"),
    )
    op.create_index("ix_releases_segment_model", "releases", ["segment_model"])
    op.create_table(
        "release_files",
        sa.Column("release", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["release"], ["releases.digest"], name="fk_release_files_release"),
        sa.PrimaryKeyConstraint("release", "name", name="pk_release_files"),
    )
    op.create_table(
        "assignments",
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("release", sa.Text(), nullable=True),
        sa.Column("sequence", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("register_version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("send_at", sa.BigInteger(), nullable=True),
        sa.Column("held", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("reported_sequence", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("running", sa.Text(), nullable=True),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["gateway"], ["gateways.name"], name="fk_assignments_gateway"),
        sa.ForeignKeyConstraint(["release"], ["releases.digest"], name="fk_assignments_release"),
        sa.PrimaryKeyConstraint("gateway", name="pk_assignments"),
    )
    op.create_index("ix_assignments_release", "assignments", ["release"])
    op.create_index("ix_assignments_running", "assignments", ["running"])
    op.create_index("ix_assignments_send_at", "assignments", ["send_at"])
    op.create_table(
        "household_releases",
        sa.Column("household_id", sa.Integer(), nullable=False),
        sa.Column("release", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["household_id"], ["households.id"], name="fk_household_releases_household_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["release"], ["releases.digest"], name="fk_household_releases_release"),
        sa.PrimaryKeyConstraint("household_id", name="pk_household_releases"),
    )
    op.create_table(
        "rollouts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("release", sa.Text(), nullable=False),
        sa.Column("plan", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("under_way", sa.Boolean(), nullable=True),
        sa.Column("reason", sa.Text(), server_default="", nullable=False),
        sa.Column("stage", sa.Integer(), server_default="0", nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("stage_started_at", sa.BigInteger(), nullable=False),
        sa.Column("ended_at", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["release"], ["releases.digest"], name="fk_rollouts_release"),
        sa.PrimaryKeyConstraint("id", name="pk_rollouts"),
        sa.UniqueConstraint("under_way", name="uq_rollouts_under_way"),
    )
    op.create_table(
        "rollout_members",
        sa.Column("rollout", sa.Integer(), nullable=False),
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("stage", sa.Integer(), nullable=True),
        sa.Column("previous", sa.Text(), nullable=True),
        sa.Column("active_at", sa.BigInteger(), nullable=True),
        sa.Column("detail", sa.Text(), server_default="", nullable=False),
        sa.ForeignKeyConstraint(["gateway"], ["gateways.name"], name="fk_rollout_members_gateway"),
        sa.ForeignKeyConstraint(["previous"], ["releases.digest"], name="fk_rollout_members_previous"),
        sa.ForeignKeyConstraint(["rollout"], ["rollouts.id"], name="fk_rollout_members_rollout"),
        sa.PrimaryKeyConstraint("rollout", "gateway", name="pk_rollout_members"),
    )
    op.create_index("ix_rollout_members_gateway", "rollout_members", ["gateway"])
    op.create_index("ix_rollout_members_rollout_status_stage", "rollout_members", ["rollout", "status", "stage"])


def _dashboard() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_accounts"),
    )
    op.create_table(
        "login_attempts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name_digest", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_login_attempts"),
    )
    op.create_table(
        "programmes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("terms", sa.JSON(), nullable=False),
        sa.Column("outcome", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_programmes"),
        sa.UniqueConstraint("name", name="uq_programmes_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "credentials",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["account"], ["accounts.name"], name="fk_credentials_account", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("digest", name="pk_credentials"),
    )
    op.create_table(
        "programme_events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("programme_id", sa.Integer(), nullable=False),
        sa.Column("starts_at", sa.BigInteger(), nullable=False),
        sa.Column("ends_at", sa.BigInteger(), nullable=False),
        sa.Column("saving", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("verify_at", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(
            ["programme_id"], ["programmes.id"], name="fk_programme_events_programme_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_programme_events"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_programme_events_programme_id", "programme_events", ["programme_id"])
    op.create_table(
        "programme_members",
        sa.Column("programme_id", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("household_id", sa.Integer(), nullable=False),
        sa.Column("control", sa.Boolean(), nullable=False),
        sa.Column("measured_kw", sa.Double(), nullable=False),
        sa.Column("assumed_share", sa.Double(), nullable=False),
        sa.Column("flexible_kw", sa.Double(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["household_id"], ["households.id"], name="fk_programme_members_household_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["programme_id"], ["programmes.id"], name="fk_programme_members_programme_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("programme_id", "rank", name="pk_programme_members"),
    )
    op.create_index("ix_programme_members_household_id", "programme_members", ["household_id"])
    op.create_table(
        "alert_mutes",
        sa.Column("alert_id", sa.Integer(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["alert_id"], ["alerts.id"], name="fk_alert_mutes_alert_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("alert_id", name="pk_alert_mutes"),
    )
