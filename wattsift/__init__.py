"""The public Python API of Wattsift. Every other module is private.

Each name is imported on first use, so importing this package needs none of the cloud's libraries.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cloud_trainer.appliances.disaggregation import disaggregate as disaggregate
    from cloud_trainer.appliances.evaluation import evaluate as evaluate
    from cloud_trainer.appliances.training import train_appliances as train_appliances
    from cloud_trainer.hierarchy.analysis import hierarchy as hierarchy
    from cloud_trainer.hierarchy.options import HierarchyOptions as HierarchyOptions
    from cloud_trainer.readers.houses import House as House
    from cloud_trainer.readers.options import ReadOptions as ReadOptions
    from cloud_trainer.readers.readings import read as read
    from cloud_trainer.segmentation.mixture.estimator import SegmentMixture as SegmentMixture
    from cloud_trainer.segmentation.options import SegmentOptions as SegmentOptions
    from cloud_trainer.segmentation.scoring import score_households as score_households
    from cloud_trainer.segmentation.training import train_segments as train_segments
    from cloud_trainer.synthesis.generation import synthesize as synthesize
    from cloud_trainer.synthesis.options import SynthesisOptions as SynthesisOptions
    from wattsift_proto.errors import UserError as UserError

_HOMES = {
    "disaggregate": "cloud_trainer.appliances.disaggregation",
    "evaluate": "cloud_trainer.appliances.evaluation",
    "train_appliances": "cloud_trainer.appliances.training",
    "hierarchy": "cloud_trainer.hierarchy.analysis",
    "HierarchyOptions": "cloud_trainer.hierarchy.options",
    "House": "cloud_trainer.readers.houses",
    "ReadOptions": "cloud_trainer.readers.options",
    "read": "cloud_trainer.readers.readings",
    "SegmentMixture": "cloud_trainer.segmentation.mixture.estimator",
    "SegmentOptions": "cloud_trainer.segmentation.options",
    "score_households": "cloud_trainer.segmentation.scoring",
    "train_segments": "cloud_trainer.segmentation.training",
    "synthesize": "cloud_trainer.synthesis.generation",
    "SynthesisOptions": "cloud_trainer.synthesis.options",
    "UserError": "wattsift_proto.errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wattsift' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        error.add_note("The Python API needs the extra wattsift[cloud].")
        raise


def __dir__() -> list[str]:
    return __all__
