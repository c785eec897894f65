"""From profiles and attributes to the rows of features that a model describes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis import profile
from edge_agent.analysis.profile_kernels import curve_rows, period_rows
from edge_agent.analysis.segments.density import Floats, Indices

if TYPE_CHECKING:  # Reading a table needs no model, nor the tenth of a second that importing one takes.
    from wattsift_proto.contract.segment_model import Representation

Attributes = Mapping[str, str | float | None]

_FLOOR_KW = 0.05  # Keeps the logarithm of an idle half hour from swamping the rest.
_MAX_POSTERIOR_VARIANCE = 0.25  # A component is unknown if more than this share of its variance is left.


@dataclass(frozen=True)
class Projection:
    cells: Indices  # [M] the input's columns that training saw enough of
    means: Floats  # [M]
    loadings: Floats  # [P, M] in units of the residual's deviation, for components of unit variance
    residual: Floats  # [M] that deviation

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {f"projection_{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(*(arrays[f"projection_{field.name}"] for field in fields(cls)))

    def __call__(self, rows: Floats) -> Floats:
        """Return each component's posterior mean given the known cells, or NaN where they leave it too uncertain."""
        centred = (rows[:, self.cells] - self.means) / self.residual
        known = np.isfinite(centred)
        projected = np.where(known, centred, 0) @ self.loadings.T
        # Loadings are orthogonal, so a complete row needs no inverse.
        components = projected / (1 + np.einsum("pm,pm->p", self.loadings, self.loadings))
        for row in np.flatnonzero(~known.all(axis=1)):
            loadings = self.loadings[:, known[row]]
            covariance = np.linalg.inv(np.eye(len(loadings)) + loadings @ loadings.T)
            components[row] = np.where(
                covariance.diagonal() > _MAX_POSTERIOR_VARIANCE, np.nan, covariance @ projected[row]
            )
        return np.asarray(components)


def derive_features(
    profiles: profile.Profiles, representation: "Representation", step_s: int, projection: Projection | None
) -> Floats:
    """Return every feature of a representation, in the order of `derived_names`."""
    if projection is not None:
        return projection(log_power_cells(profiles, step_s))
    return curve_rows(profiles, step_s) if representation == "curve" else period_rows(profiles, step_s)


def derived_names(representation: "Representation", step_s: int, projection: Projection | None) -> list[str]:
    if projection is not None:
        return [f"component_{number + 1}" for number in range(len(projection.loadings))]
    if representation == "curve":
        return [f"kw_{start // 3600:02}:{start // 60 % 60:02}" for start in range(0, 86_400, min(step_s, 3_600))]
    return list(profile.FEATURE_NAMES)


def level_key(value: str | float) -> str:
    """Return one spelling for a category's level, which sources may write as `ToU` and `tou `, or 2 and `2.0`."""
    number = _number(value)
    return str(value).strip().casefold() if math.isnan(number) else repr(number)


class AttributeReader:
    """Turns one attribute's values into a column. An unknown level or an unreadable number is NaN."""

    def __init__(self, levels: Sequence[str] | None) -> None:
        self._codes = None if levels is None else {level_key(level): float(code) for code, level in enumerate(levels)}

    def __call__(self, values: Sequence[str | float | None]) -> Floats:
        return np.array([self._read(value) for value in values], dtype=np.float64)

    def _read(self, value: str | float | None) -> float:
        if value is None:
            return math.nan
        return _number(value) if self._codes is None else self._codes.get(level_key(value), math.nan)


def log_power_cells(profiles: profile.Profiles, step_s: int) -> Floats:
    """Return the PCA's input: log mean kW by season, day type and time of day, at the model's step."""
    kwh, hours = profile.energy_kwh(profiles), profile.covered_hours(profiles)
    if step_s > profile.HOUR_S:
        kwh, hours = kwh.sum(axis=-1), hours.sum(axis=-1)
    elif step_s == profile.HOUR_S:
        kwh, hours = (sums[..., 0:-1:2] + sums[..., 1::2] for sums in (kwh, hours))
    else:
        kwh, hours = kwh[..., :-1], hours[..., :-1]
    kw = kwh / np.where(hours > 1e-6, hours, np.nan)
    return np.asarray(np.log(kw + _FLOOR_KW).reshape(len(profiles), -1))


def _number(value: str | float) -> float:
    try:
        number = float(value)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
