"""Searches the full-covariance mixture over its number of components, by message length."""

import numpy as np

from cloud_trainer.segmentation.mixture.background import Background, count_bins
from cloud_trainer.segmentation.mixture.elliptical import EllipticalEM, State
from cloud_trainer.segmentation.mixture.families import BoundedFamily, EllipticalFamily
from cloud_trainer.segmentation.mixture.grid import make_grid
from cloud_trainer.segmentation.mixture.power import fit_power
from cloud_trainer.segmentation.mixture.problem import Fit, Mask, Problem
from cloud_trainer.segmentation.mixture.starts import Starts
from edge_agent.analysis.segments.density import Density, Floats

_ROUGH, _FINE = 1e-3, 1e-4  # nats a row
_PATIENCE = 2  # numbers of components in a row that fail to shorten the message
_RUN_UP = 2  # Splitting up from a few fewer finds better optima than k-means at the number itself.
_LEAST_ROWS = 8  # in a component; a few outliers are not a population


class EllipticalSearch:
    def __init__(self, problem: Problem, family: EllipticalFamily, related: Mask, by_modes: Mask | None = None) -> None:
        self._problem, self._family, self._related, self._by_modes = problem, family, related, by_modes
        self._joint = related[: problem.numbers.shape[1]] | (not family.saliency)
        self._em = EllipticalEM(problem, family, np.flatnonzero(self._joint))
        apart = problem.numbers[:, ~self._joint]
        grid = make_grid(apart)
        self._background = Background(grid, count_bins(grid.locate(apart))[:, 0], BoundedFamily())

    def search(self, least: int, most: int) -> list[Fit]:
        """The best found for each number of components, up to a little past the best of all."""
        em, starts = self._em, Starts(self._problem.sample(self._em.sample_rows), self._related)
        found: dict[int, State] = {}
        for components in range(max(least - _RUN_UP, 1), most + 1):
            partitions = [starts(components) for _ in range(1 if components == 1 else 2)]
            if components - 1 in found:
                partitions += starts.splits(em.posterior(found[components - 1].mixture)[0])
            tries = [em.run(em.start(partition), _ROUGH, rounds=5) for partition in partitions]
            tries = [em.run(each.mixture, _ROUGH) for each in sorted(tries, key=em.message_length)[:2]]
            sound = [each for each in tries if components == 1 or each.sums.sizes.min() >= _LEAST_ROWS]
            if sound or components == least or not found:
                found[components] = min(sound or tries, key=em.message_length)
            # Two components can gain much by parting quiet rows from noisy ones, and the next few fall short of that.
            recovering = {components - 1, components} <= found.keys() and (
                em.message_length(found[components]) < em.message_length(found[components - 1])
            )
            if components >= max(least, self._best(found) + _PATIENCE) and not recovering:
                break
        found = {components: state for components, state in found.items() if components >= least}
        best = self._best(found)
        for components, state in found.items():
            if abs(components - best) <= 1:
                found[components] = em.run(em.run(state.mixture, _FINE).mixture, _FINE, whole=True)
            else:
                found[components] = em.run(state.mixture, _ROUGH, rounds=1, whole=True)
        return [self._result(state) for state in found.values()]

    def refit(self, responsibilities: Floats) -> Fit:
        """From a partition of the first rows, keeping its components."""
        return self._result(self._em.run(self._em.start(responsibilities), 3 * _FINE, whole=True))

    def better_powers(self, responsibilities: Floats) -> Floats:
        """Powers that suit each number within the components, given the others, instead of on its own."""
        em, problem = self._em, self._problem.sample(len(responsibilities))
        responsibilities, pulls = em.posterior(em.run(em.start(responsibilities), _ROUGH).mixture)
        problem = problem.sample(len(pulls))
        powers, joint = problem.encoding.powers.copy(), np.flatnonzero(self._joint)
        numbers = problem.numbers[:, joint]
        others = np.where(np.isnan(numbers), np.nanmedian(numbers, axis=0), numbers)
        for index, number in enumerate(joint):
            raw = np.where(
                np.isnan(numbers[:, index]), np.nan, problem.rows[:, problem.encoding.number_columns[number]]
            )
            powers[number] = fit_power(raw, np.column_stack([responsibilities, np.delete(others, index, 1)]), pulls)
        return powers

    def _best(self, found: dict[int, State]) -> int:
        return min(found, key=lambda components: self._em.message_length(found[components]))

    def _result(self, state: State) -> Fit:
        problem, mixture = self._problem, state.mixture

        def build() -> Density:
            return Density(
                weights=mixture.weights,
                segment_of=np.arange(state.components),
                encoding=problem.encoding,
                bounded=self._background.alone(np.flatnonzero(~self._joint), state.components),
                elliptical=self._em.block(state),
                level_probabilities=mixture.level_probabilities,
            )

        constant = problem.log_jacobian - self._em.log_scale + float(self._background.log_likelihood.sum())
        parameters, cost = self._em.parameters(state)
        likelihood = state.log_likelihood + constant
        salient = np.r_[self._joint, mixture.levels.gain > mixture.levels.cost]
        return Fit(
            build, state.components, likelihood, cost - likelihood, parameters, salient, state.converged, self._by_modes
        )
