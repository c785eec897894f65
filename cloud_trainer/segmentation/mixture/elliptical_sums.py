"""The E-step of a mixture of Gaussians or Student's t with full covariance, with missing cells and categories."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cloud_trainer.segmentation.mixture.categories import Levels
from cloud_trainer.segmentation.mixture.elliptical_pass import Pass
from edge_agent.analysis.segments.density import Floats, Indices

FREEDOMS = np.array([2.5, 3, 4, 5, 7, 10, 15, 25, 50, np.inf])


class Shard(NamedTuple):
    """A pass is quickest when rows that lack the same cells stand together."""

    numbers: Floats
    codes: Indices


@dataclass(frozen=True)
class Mixture:
    weights: Floats  # [K]
    means: Floats  # [K, E]
    shapes: Floats  # [K, E, E], or [1, E, E] if tied
    volumes: Floats  # [K] a covariance is its shape times its volume
    freedom: int  # an index into FREEDOMS
    levels: Levels
    spared: float = 0  # parameters of the pooled shape that shrinkage has fixed

    @property
    def level_probabilities(self) -> Floats:
        return self.levels.probabilities(self.levels.gain > self.levels.cost)


class Sums(NamedTuple):
    """The E-step's statistics, which add across shards. A row's pull is its responsibility times its t weight."""

    sizes: Floats  # [K]
    pulls: Floats  # [K]
    firsts: Floats  # [K, E]
    seconds: Floats  # in the shape of `Mixture.shapes`, and divided by the volumes
    distances: Floats  # [K] pull times squared Mahalanobis distance
    level_counts: Floats  # [C, L, K]
    freedom_fits: Floats  # [3] the log-likelihood with the next lower, the same and the next higher freedom


def expect(shard: Shard, mixture: Mixture, try_freedom: bool) -> Sums:
    steps = np.array([step for step in (-1, 1) if try_freedom and 0 <= mixture.freedom + step < len(FREEDOMS)] + [0])
    one_pass = Pass(shard, mixture, FREEDOMS[mixture.freedom + steps])
    one_pass.run()
    sizes, pulls, firsts, lower, distances, level_counts, tried = one_pass.totals
    fits = np.full(3, -np.inf)
    fits[1 + steps] = tried
    seconds = np.where(lower == 0, lower.transpose(0, 2, 1), lower)
    return Sums(sizes, pulls, firsts, seconds, distances, level_counts, fits)


def posterior(shard: Shard, mixture: Mixture) -> tuple[Floats, Floats]:
    """Responsibilities [n, K], and how much each row says about the mean of its component."""
    results = np.empty((len(shard.numbers), len(mixture.weights))), np.empty(len(shard.numbers))
    Pass(shard, mixture, FREEDOMS[[mixture.freedom]]).run(*results)
    return results
