"""The models in force, each loaded once however many households use it, and set aside if it fails."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from edge_agent.analysis.appliances.disaggregator import Disaggregator
from edge_agent.analysis.segments.scorer import SegmentScorer
from edge_agent.starter import starter_model
from edge_agent.updates.deployment import HouseholdSetup
from edge_agent.updates.updater import Updater
from wattsift_proto.appliance_model import ApplianceSpec
from wattsift_proto.archive import Refused
from wattsift_proto.config import AnalysisSettings
from wattsift_proto.errors import UserError
from wattsift_proto.model_file import ModelFile
from wattsift_proto.segment_model import SegmentSpec

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


class ModelFailed(Exception):
    """It has been reported, and will not be offered again."""


class Models:
    def __init__(self, settings: AnalysisSettings, updater: Updater, monotonic: Callable[[], float]) -> None:
        self.faults: dict[str, str] = {}
        self.generation = 0  # rises with each change of deployment
        self._settings = settings
        self._updater = updater
        self._monotonic = monotonic
        # A model that a new deployment keeps is found again while a household still holds it, and not loaded twice.
        self._loaded: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._in_use: set[object] = set()

    def poll(self) -> None:
        if self._follow_deployment():
            self.faults.clear()  # a model that is deployed anew gets another chance

    def assigned(self, household: str) -> HouseholdSetup:
        return self._updater.deployment.for_household(household)

    def appliances(self, household: str) -> tuple[str, Disaggregator] | None:
        """A digest and its disaggregator: the assigned model's, or else the starter's."""
        model = self.assigned(household).appliances
        if model is None or model.digest in self.faults:
            model = self._starter
        if model.digest in self.faults:
            return None
        return model.digest, self._load(model, self._disaggregator)

    def segments(self, household: str) -> tuple[ModelFile[SegmentSpec], SegmentScorer] | None:
        model = self.assigned(household).segments
        if model is None or model.digest in self.faults:
            return None
        return model, self._load(model, SegmentScorer)

    def log_summaries(self) -> None:
        """For a solver that accounts for its work, such as by a lower bound."""
        for digest, loaded in self._loaded.items():
            if isinstance(loaded, Disaggregator) and (summary := loaded.summary()):
                log.info("Model %s so far: %s", digest, ", ".join(f"{name} {x:.6g}" for name, x in summary.items()))

    @contextmanager
    def running(self, digest: str) -> Iterator[None]:
        """Around anything that a model does. Raises ModelFailed."""
        try:
            yield
        except Exception as error:
            log.exception("Model %s failed", digest)
            self.faults[digest] = f"Model {digest} failed and is not used: {error!r:.200}"
            self._updater.fail(self.faults[digest], digest)
            self._follow_deployment()
            raise ModelFailed from error

    def _follow_deployment(self) -> bool:
        if has_changed := self._updater.poll(self._monotonic()):
            self.generation += 1
            self._in_use.clear()
        return has_changed

    @cached_property
    def _starter(self) -> ModelFile[ApplianceSpec]:
        return starter_model()

    def _load(self, model: ModelFile[Any], build: Callable[[ModelFile[Any]], Loaded]) -> Loaded:
        loaded: Loaded | None = self._loaded.get(model.digest)
        if loaded is None:
            with self.running(model.digest):
                loaded = self._loaded[model.digest] = build(model)
        self._in_use.add(loaded)
        return loaded

    def _disaggregator(self, model: ModelFile[ApplianceSpec]) -> Disaggregator:
        """The settings were written before this model came, so they give way to it."""
        settings, spec = self._settings, model.spec
        build = partial(
            Disaggregator,
            model,
            delay_s=max(settings.delay_s, min(spec.delays_s)),
            appliances=[name for name in settings.appliances or () if name in spec.names] or None,
        )
        try:
            return build(solver=settings.solver)
        except Refused:
            raise
        except UserError as error:
            log.warning("Using the beam solver, since %s", error)
            return build(solver="beam")
