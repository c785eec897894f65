"""Maps the values that a mixture draws onto a table's, quantile by quantile."""

from typing import NamedTuple

import numpy as np

from edge_agent.analysis.segments.density import Floats


class Margin(NamedTuple):
    """Matching quantiles."""

    latent: Floats
    real: Floats

    def to_latent(self, numbers: Floats) -> Floats:
        """A value that several quantiles share goes to the middle one."""
        distinct, first, counts = np.unique(self.real, return_index=True, return_counts=True)
        return np.asarray(np.interp(numbers, distinct, self.latent[first + counts // 2]))


def match_quantiles(latent: Floats, real: Floats) -> Margin:
    # Closer together in the tails, where a few buildings use much of the energy.
    shares = (1 - np.cos(np.linspace(0, np.pi, 8 + 2 * int(np.sqrt(len(real)))))) / 2
    return Margin(_quantiles(latent, shares), _quantiles(real, shares))


def _quantiles(values: Floats, shares: Floats) -> Floats:
    """As `np.quantile`, which is slow for many shares."""
    return np.asarray(np.interp(shares * (len(values) - 1), np.arange(len(values)), np.sort(values)))
