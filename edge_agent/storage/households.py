"""What is remembered about each household between analyses."""

from pydantic import BaseModel, ConfigDict, Field

from edge_agent.storage.database import Database, reading_back
from wattsift_proto.results import DailyScore


class LastReading(BaseModel):
    time: float
    power_w: float | None
    pace_s: float


class HouseholdState(BaseModel):
    """Times are the household's own, by its meters' stamps. `overview` reads some fields by name."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    meters: dict[str, LastReading] = Field(default_factory=dict)
    reached: float = 0  # how far its time has come
    closed_until: int = 0  # intervals from here on are open; 0 before the first reading
    is_open: bool = False  # false once silence has closed every interval
    rewired_at: int = 0  # intervals before this came from meters that it no longer has, and stand for good

    fed_until: float = 0  # the last power that the disaggregator was given
    appliance_memory: bytes | None = None
    appliance_kwh: dict[str, float] = Field(default_factory=dict)  # lifetime sums, which a revision can lower
    appliance_kwh_shown: dict[str, float] = Field(default_factory=dict)  # their highest values, which never fall
    net_metered: bool = False

    unprofiled_from: int | None = None  # the earliest result that is not in the profile as it now stands
    score: DailyScore | None = None
    segment_name: str | None = None
    scored_with: str = ""  # the model and attributes

    alert_state: bytes | None = None

    occupancy: int = 0
    moved_in: int = 0


def load(database: Database, name: str) -> HouseholdState:
    content = database.scalar("select state from households where name = ?", name)
    return unpack(content) if content else HouseholdState()


def load_all(database: Database) -> dict[str, HouseholdState]:
    return {name: unpack(content) for name, content in database.execute("select name, state from households")}


def save(database: Database, name: str, state: HouseholdState) -> None:
    database.execute(
        """insert into households values (?, ?, ?, ?) on conflict (name) do update
        set is_open = excluded.is_open, closed_until = excluded.closed_until, state = excluded.state""",
        (name, state.is_open, state.closed_until, state.model_dump_json()),
    )


def unpack(content: str) -> HouseholdState:
    with reading_back("a household's state"):
        return HouseholdState.model_validate_json(content)
