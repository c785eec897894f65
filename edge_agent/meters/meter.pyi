from edge_agent.meters.family import Family
from edge_agent.meters.meter_clock import MeterClock
from edge_agent.meters.readings import Reading, Sample, Traits
from edge_agent.meters.rejections import Rejections

class UnitCheck:
    def fault(self, meter: str) -> str | None: ...

class Meter:
    traits: Traits
    @property
    def name(self) -> str: ...
    @property
    def units(self) -> UnitCheck: ...
    @property
    def clock(self) -> MeterClock: ...
    def __init__(
        self, name: str, traits: Traits, family: Family, rejections: Rejections, clock_error_s: float
    ) -> None: ...
    def read(self, sample: Sample, received: float, retain: bool, backlog: bool) -> Reading | None: ...
