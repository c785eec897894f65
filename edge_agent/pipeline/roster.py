"""The gateway's households, as the configuration has them and as an earlier one did, and whose each meter is."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from math import inf

from edge_agent.config import Config
from edge_agent.household_state import HouseholdState
from edge_agent.meters.decoder import MeterDecoder
from edge_agent.meters.households import HouseholdChannel, HouseholdMap, HouseholdMeters
from edge_agent.pipeline.household import HouseholdProcessor
from edge_agent.pipeline.ingest import ReadingBuffer
from edge_agent.pipeline.scoring import Scoring
from edge_agent.storage import households
from edge_agent.storage.database import Database
from wattsift_proto.contract.limits import MAX_HOUSEHOLDS_PER_GATEWAY

# A fault names this many of the meters whose readings are left out, for this long after the last.
MAX_NAMED_METERS, REPORT_LEFT_OUT_S = 5, 3_600

_LEFT_OUT = {
    "unlisted_meter": "No [[households]] block lists {meters}, so those readings are dropped. Check the spelling, "
    "list a smart plug in `plugs`, or narrow `topic` if they are not wanted.",
    "too_many_households": "This gateway can take no more households, so the readings of {meters} are dropped.",
}


class Roster:
    def __init__(self, config: Config, decoder: MeterDecoder, scoring: Scoring, monotonic: Callable[[], float]) -> None:
        self.homes: dict[str, HouseholdProcessor] = {}
        # These have the meters of an earlier configuration until their results are closed, and none afterwards.
        self.former: dict[str, HouseholdProcessor] = {}
        self.buffers: dict[str, ReadingBuffer] = {}
        self.has_new_meter = False
        self._households = HouseholdMap(config.households)
        self._decoder = decoder
        self._scoring = scoring
        self._monotonic = monotonic
        self._left_out: dict[str, dict[str, float]] = defaultdict(dict)

    @property
    def all_households(self) -> list[HouseholdProcessor]:
        """Each household once. One whose meters are about to change is given as it was."""
        return list((self.homes | self.former).values())

    @property
    def unlisted(self) -> list[HouseholdProcessor]:
        """The households that no configuration names."""
        return [home for home in self.all_households if not (self._households.configured and home.name in self.homes)]

    @property
    def is_full(self) -> bool:
        return len(self.homes) >= MAX_HOUSEHOLDS_PER_GATEWAY

    def faults(self) -> list[str]:
        """Return a sentence for each reason why some meters' readings have lately been left out."""
        faults, recently = [], self._monotonic() - REPORT_LEFT_OUT_S
        for reason, heard in self._left_out.items():
            if named := sorted(repr(meter) for meter, uptime in heard.items() if uptime > recently):
                faults.append(_LEFT_OUT[reason].format(meters=", ".join(named)))
        return faults

    def load(self, database: Database) -> None:
        configured = {household.name: household for household in self._households.configured}
        for name, state in households.load_all(database).items():
            household = configured.get(name) if configured else HouseholdMeters(name, (HouseholdChannel(name, "grid"),))
            _assume_wiring(state, household)
            if household and state.channels == list(household.channels):
                self.homes[name] = self._processor(household, state)
            else:
                self.former[name] = self._processor(
                    HouseholdMeters(name, tuple(map(HouseholdChannel._make, state.channels))), state
                )
        for household in configured.values():
            if household.name not in self.homes:
                self._add(household)

    def reload(self, database: Database, homes: Iterable[HouseholdProcessor]) -> None:
        """Take back what a failed transaction did to these households in memory."""
        for home in homes:
            home.state, home.stream = households.load(database, home.name), None
            _assume_wiring(home.state, home.household)
            home.alert_monitor = self._scoring.new_alert_monitor(home.name, home.state.alert_state)

    def admit(self, meter: str) -> ReadingBuffer | None:
        """Return a buffer for a meter that has none. If no household takes it, count its reading and return None."""
        if plugged := self._households.household_of_plug(meter):
            # Its stored readings may reach to any time, so the first that come are checked for duplicates.
            buffer = self.buffers[meter] = self.homes[plugged.name].plugs.buffers[meter] = ReadingBuffer(inf)
            return buffer
        household = self._households.household_of(meter)
        if household and household.name not in self.homes and not self.is_full:
            self._add(household)
        owners = [home for home in self.former.values() if meter in home.meters]
        if household and household.name in self.homes:
            owners.append(self.homes[household.name])
        if not owners:
            self._leave_out(meter, "too_many_households" if household else "unlisted_meter")
            return None
        last = owners[0].state.meters.get(meter)
        self.has_new_meter |= last is None
        buffer = self.buffers[meter] = ReadingBuffer(last.time if last else -inf)
        for home in owners:
            home.buffers[meter] = buffer
        return buffer

    def to_close(self) -> list[HouseholdProcessor]:
        """Return the former households whose results are not closed yet."""
        return [home for home in self.former.values() if home.state.channels or home.state.meters]

    def ready(self) -> list[HouseholdProcessor]:
        """Return the households that need not wait for a former one with their name or one of their meters."""
        if not (waiting := self.to_close()):
            return list(self.homes.values())
        names, meters = {home.name for home in waiting}, {meter for home in waiting for meter in home.meters}
        return [home for home in self.homes.values() if home.name not in names and meters.isdisjoint(home.meters)]

    def closed(self, former: HouseholdProcessor) -> None:
        """Take a former household's meters away, once its last results are committed."""
        for meter, buffer in former.buffers.items():
            buffer.restart(buffer.newest if buffer.values else buffer.stored_until)
            owner = self._households.household_of(meter)
            if not (owner and owner.name in self.homes):
                del self.buffers[meter]
        self.former[former.name] = self._processor(HouseholdMeters(former.name, ()), former.state)
        if successor := self.homes.get(former.name):
            successor.state, successor.alert_monitor = self.former.pop(former.name).state, former.alert_monitor
        # A meter that is silent just now needs its new household too, or its last register value would be pruned.
        for owner in filter(None, map(self._households.household_of, former.meters)):
            if owner.name not in self.homes and not self.is_full:
                self._add(owner)

    def forget(self, home: HouseholdProcessor) -> None:
        self.homes.pop(home.name, None)
        self.former.pop(home.name, None)
        for meter in home.meters:
            self.buffers.pop(meter, None)
            self._decoder.forget(meter)

    def _add(self, household: HouseholdMeters) -> None:
        """One that had other meters before goes on with its state, as soon as their results are closed."""
        former = self.former.get(household.name)
        is_closed = former and not (former.state.channels or former.state.meters)
        state = self.former.pop(household.name).state if is_closed else HouseholdState()
        self.homes[household.name] = self._processor(household, state)

    def _processor(self, household: HouseholdMeters, state: HouseholdState) -> HouseholdProcessor:
        alert_monitor = self._scoring.new_alert_monitor(household.name, state.alert_state)
        return HouseholdProcessor(household, state, alert_monitor, self._decoder)

    def _leave_out(self, meter: str, reason: str) -> None:
        self._decoder.rejected[reason] += 1
        heard, uptime = self._left_out[reason], self._monotonic()
        if meter not in heard and len(heard) >= MAX_NAMED_METERS:
            if heard[oldest := min(heard, key=heard.__getitem__)] > uptime - REPORT_LEFT_OUT_S:
                return
            del heard[oldest]
        heard[meter] = uptime


def _assume_wiring(state: HouseholdState, household: HouseholdMeters | None) -> None:
    """Version 1 of the database named a household's meters without their roles."""
    if state.channels or not state.meters:
        return
    if household and state.meters.keys() <= {meter for meter, _ in household.channels}:
        state.channels = list(household.channels)
    elif len(state.meters) == 1:
        state.channels = [(meter, "grid") for meter in state.meters]
