"""What a gateway remembers about one household, and the state machine that says how far its work has come.

Storing readings and deriving results from them are two transactions. The first leaves the household DIRTY, and only
the second, by succeeding, makes it clean. So a derivation that fails, or is cut off by a crash, is simply done again.

                  STORED                DERIVED
        NEW -----------------> DIRTY -------------> OPEN
                               ^ | ^-----------------+ |
                        STORED | |      STORED         |
                               | | FELL_SILENT         | FELL_SILENT
                               | v                     |
                              CLOSED <-----------------+

    NEW      Nothing has been stored.
    DIRTY    Some stored readings are not yet in the results.
    OPEN     The results are up to date, and the last intervals wait for more readings.
    CLOSED   The meters have fallen silent, and every interval is closed.

Two more events leave this loop. FROZE makes the results before some time final, because the readings behind them are
gone. REDATED follows a correction of the gateway's clock, and makes any household DIRTY.

The watermarks are times on the household's own axis, which is its meters' stamps:

    ---- frozen_until ------------ closed_until ------------ fed_until ---- stored_until ---->
    final results   | closed results, which   | open intervals
                    | a late reading revises  |

Appliances are first estimated quickly. `refined_until` follows `closed_until` by about three hours, and the results
that it passes are revised with the estimate that has seen that far ahead.

`Watermarks.check` states their invariants. Nothing outside that class assigns to one.
"""

from enum import StrEnum
from math import inf
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from edge_agent.analysis.intervals import interval_start
from edge_agent.meters.settings import Role
from wattsift_proto.contract.documents import INTERVAL_S
from wattsift_proto.contract.messages import DailyScore


class HouseholdPhase(StrEnum):
    NEW = "new"
    DIRTY = "dirty"
    OPEN = "open"
    CLOSED = "closed"


class HouseholdEvent(StrEnum):
    STORED = "stored"
    DERIVED = "derived"
    FELL_SILENT = "fell_silent"
    FROZE = "froze"
    REDATED = "redated"


TRANSITIONS = {
    HouseholdEvent.STORED: dict.fromkeys(HouseholdPhase, HouseholdPhase.DIRTY),
    HouseholdEvent.DERIVED: {HouseholdPhase.DIRTY: HouseholdPhase.OPEN, HouseholdPhase.OPEN: HouseholdPhase.OPEN},
    HouseholdEvent.FELL_SILENT: {
        HouseholdPhase.DIRTY: HouseholdPhase.CLOSED,
        HouseholdPhase.OPEN: HouseholdPhase.CLOSED,
    },
    HouseholdEvent.FROZE: {phase: phase for phase in HouseholdPhase} | {HouseholdPhase.NEW: HouseholdPhase.CLOSED},
    HouseholdEvent.REDATED: dict.fromkeys(HouseholdPhase, HouseholdPhase.DIRTY),
}


class InvalidTransition(Exception):
    """The agent's own fault: an event came in a phase that has no place for it, or broke an invariant."""


class Watermarks(BaseModel):
    """How far the work has come. The methods that call `_step` are transitions, and may raise InvalidTransition."""

    phase: HouseholdPhase = HouseholdPhase.NEW
    frozen_until: int = 0  # results before this never change
    closed_until: int = 0  # intervals from here on are open
    refined_until: int | None = None  # closed intervals from here on have only the quick estimate of appliances
    fed_until: float = 0  # the last power that the disaggregator was given
    stored_until: float = 0  # how far the stored readings reach
    dirty_from: float | None = None  # the earliest time whose energy may differ from the results
    refeed_from: float | None = None  # the earliest power that the disaggregator has missed
    unprofiled_from: int | None = None  # the earliest closed result that the profile does not hold as it now stands

    @property
    def is_open(self) -> bool:
        return self.phase in (HouseholdPhase.DIRTY, HouseholdPhase.OPEN)

    @property
    def derive_from(self) -> int:
        """The first interval that the next derivation may write."""
        dirty_from = inf if self.dirty_from is None else self.dirty_from
        return max(self.frozen_until, interval_start(min(dirty_from, self.closed_until)))

    def check(self) -> None:
        """Raise InvalidTransition unless every invariant holds."""
        invariants = {
            "results are final and closed by whole intervals": not (
                self.frozen_until % INTERVAL_S or self.closed_until % INTERVAL_S
            ),
            "a final result is closed": self.frozen_until <= self.closed_until,
            "only stored power is fed": self.fed_until <= self.stored_until,
            "dirty_from is set exactly while dirty": (self.dirty_from is not None)
            == (self.phase == HouseholdPhase.DIRTY),
            "missed power makes it dirty": self.refeed_from is None or self.phase == HouseholdPhase.DIRTY,
        }
        if broken := [name for name, holds in invariants.items() if not holds]:
            raise InvalidTransition(f"it no longer holds that {broken[0]}: {self}")

    def stored(self, changed_from: float, power_from: float = inf) -> None:
        """Note new readings, which may change the energy from one time on, and the power from another."""
        if self.phase == HouseholdPhase.NEW:
            self.closed_until = interval_start(changed_from)
        if self.phase == HouseholdPhase.CLOSED and self.fed_until:
            power_from = min(power_from, self.fed_until)  # Silence made the disaggregator guess how things ended.
        if power_from <= self.fed_until:
            self.refeed_from = _earlier(self.refeed_from, power_from)
        self.dirty_from = _earlier(self.dirty_from, changed_from)
        self._step(HouseholdEvent.STORED)

    def reached(self, time: float) -> None:
        """Note that the household's time has come this far. The phase stays."""
        self.stored_until = max(self.stored_until, time)

    def reopened(self, start: int) -> None:
        """Open the intervals from `start` on again, for the power that the disaggregator missed. The phase stays."""
        self.closed_until = max(self.frozen_until, min(self.closed_until, start))

    def refined(self, until: int | None) -> None:
        """Note how far the final estimate of appliances has come, or that the model gives none. The phase stays."""
        self.refined_until = until if until is None else max(self.frozen_until, min(until, self.closed_until))

    def derived(self, closed_until: int, fed_until: float, *, silent: bool) -> None:
        """Note that the results now follow from every stored reading."""
        self.closed_until, self.fed_until = closed_until, min(fed_until, self.stored_until)
        self.dirty_from = self.refeed_from = None
        self._step(HouseholdEvent.FELL_SILENT if silent else HouseholdEvent.DERIVED)

    def changed_results(self, since: int) -> None:
        """Note that closed results from `since` on are new or revised. The phase stays."""
        self.unprofiled_from = min(since, self.unprofiled_from or since)

    def profiled(self, until: int) -> None:
        """Note that the profile holds every closed result before `until`. The phase stays."""
        self.unprofiled_from = until

    def froze(self, until: int) -> None:
        """Make the results before `until` final."""
        self.frozen_until = max(self.frozen_until, until)
        self.closed_until = max(self.closed_until, until)
        self._step(HouseholdEvent.FROZE)

    def redated(self, since: int, frozen_until: int, stored_until: float) -> None:
        """Start again at `since`, because the readings after it now have other times."""
        self.frozen_until, self.stored_until = frozen_until, stored_until
        self.closed_until = max(frozen_until, min(self.closed_until, since))
        self.dirty_from, self.refeed_from, self.fed_until = _earlier(self.dirty_from, since), None, 0
        self.refined(self.refined_until)
        self.changed_results(since)
        self._step(HouseholdEvent.REDATED)

    def _step(self, event: HouseholdEvent) -> None:
        if self.phase not in TRANSITIONS[event]:
            raise InvalidTransition(f"{event} cannot happen to a household that is {self.phase}")
        self.phase = TRANSITIONS[event][self.phase]
        self.check()


class LastReading(BaseModel):
    time: float
    power_w: float | None
    pace_s: float
    stored_at: float = 0  # by the gateway's clock, which differs from `time` in a replay


class Handover(NamedTuple):
    """Where a meter's energy begins to count for a household, because what came before is booked already."""

    latest: float  # the last reading that is booked
    since: float  # how far the booked energy can be placed in time


class Booking(BaseModel):
    """The readings of a meter that were booked to a household: those after `after`, and up to `latest`."""

    after: float
    latest: float
    # Import and export that stay booked, although a move to a wrong time has made the readings give less.
    surplus_wh: list[float] = [0, 0]


class FormerWiring(NamedTuple):
    """The meters that a household once had. It is remembered for as long as their readings are kept."""

    channels: list[tuple[str, Role]]
    bookings: dict[str, Booking]  # by meter


class Overload(BaseModel):
    """Steps of a register that were too steep to be counted."""

    meter: str
    kwh: float
    last_at: float  # by the gateway's clock
    unprofiled: int  # intervals with such a step, which the profile has yet to count as spikes


class PlugUse(BaseModel):
    """The time that a plug spent on one appliance: its readings after `since`, and so far up to `until`."""

    appliance: str
    meter: str
    since: float
    until: float
    has_ended: bool = False


class HouseholdState(BaseModel):
    """All that outlives the process, apart from readings, results and the profile. `status` reads some by name."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    marks: Watermarks = Field(default_factory=Watermarks)
    channels: list[tuple[str, Role]] = Field(default_factory=list)  # the meters that its open results come from
    meters: dict[str, LastReading] = Field(default_factory=dict)
    first_reading: float | None = None
    unanalysed: int = 0  # readings that were stored since the last derivation
    # By meter. One that is stored with further items opens too.
    handovers: dict[str, Annotated[Handover, BeforeValidator(lambda stored: stored[:2])]] = Field(default_factory=dict)
    former_wirings: list[FormerWiring] = Field(default_factory=list)
    # Results before this time may hold what earlier meters gave, and `channels` only add to that.
    rewired_until: int = 0
    rewirings: int = 0
    # Before this time the cloud may hold results at wrong dates that are pruned here, which new ones must outrank.
    misdated_until: int = 0
    first_revision: int = 0
    overload: Overload | None = None

    appliance_memory: bytes | None = None
    final_memory: bytes | None = None  # the same for the final estimate
    presence: dict[str, float] = Field(default_factory=dict)  # the probability that the home has each appliance
    validation: dict[str, str] = Field(default_factory=dict)  # the measured accuracy of each, in words
    appliance_kwh: dict[str, float] = Field(default_factory=dict)  # lifetime sums, which a revision can lower
    appliance_kwh_shown: dict[str, float] = Field(default_factory=dict)  # their highest values, which never fall
    live_kwh: dict[str, float] = Field(default_factory=dict)  # the running totals of the live estimate
    live_until: int | None = None  # how far those reach
    plug_uses: list[PlugUse] = Field(default_factory=list)
    import_kwh: float = 0
    export_kwh: float = 0

    score: DailyScore | None = None
    segment_name: str | None = None
    scored_with: str = ""  # the model and attributes
    alert_state: bytes | None = None

    occupancy: int = 0
    moved_in: int = 0
    erased: list[tuple[int, int]] = Field(default_factory=list)  # the erasures that have been carried out
    erased_until: int = 0

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, stored: Any) -> Any:
        """Version 1 of the database had the watermarks among the other fields, and was never dirty."""
        if not isinstance(stored, dict) or "reached" not in stored:
            return stored
        closed_until = stored["closed_until"]
        marks = Watermarks(
            phase=HouseholdPhase.OPEN
            if stored["is_open"]
            else HouseholdPhase.CLOSED
            if closed_until
            else HouseholdPhase.NEW,
            frozen_until=min(stored["rewired_at"], closed_until),
            closed_until=closed_until,
            fed_until=min(stored["fed_until"], stored["reached"]),
            stored_until=stored["reached"],
            unprofiled_from=stored["unprofiled_from"],
        )
        return stored | {"marks": marks.model_dump()}

    def revision_of_new(self, start: int) -> int:
        """Return the revision for a result that replaces none on the gateway."""
        return self.first_revision if start < self.misdated_until else 0

    def for_next_occupant(self, occupancy: int) -> Self:
        """Return the state without anything that was learnt about whoever has moved out."""
        of_the_meters = ("marks", "channels", "meters", "first_reading", "unanalysed")
        of_the_wiring = ("handovers", "former_wirings", "rewired_until", "rewirings")
        of_the_past = ("misdated_until", "first_revision", "erased", "erased_until")
        kept = {name: getattr(self, name) for name in (*of_the_meters, *of_the_wiring, *of_the_past)}
        return type(self)(**kept, occupancy=occupancy, moved_in=self.marks.closed_until)


def _earlier(known: float | None, time: float) -> float:
    return time if known is None else min(known, time)
