"""Presence: the probability that a home has an appliance at all, from how often the network is sure of it.

Sure uses come as a Poisson process. Its rate has one gamma prior in a home that has the appliance, and a much lower
one in a home where they are all mistakes, so Bayes' rule on two negative binomials gives the probability.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from math import lgamma, log

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.logistic import logistic
from edge_agent.analysis.nilm.estimates import Float32s
from wattsift_proto.contract.appliance_model import UsagePrior

HOUR_S = 3600
# Energy counts as evidence from the first of these scores, and in full from the second.
SURE = 0.5, 0.9
# What happens within one hour could all be one mistake, so it counts for at most this many uses.
MOST_USES_AN_HOUR = 1.5
# Evidence halves in thirty days of readings, so that an appliance can come and go.
KEPT_AN_HOUR = 0.5 ** (1 / (30 * 24))
# The shapes of the two gamma priors, and the rate of mistakes as a share of an owner's rate of use.
OWNER_SHAPE, MISTAKE_SHAPE, MISTAKE_RATE = 1.0, 0.7, 0.04
# The verdict may be wrong, so an absent appliance gives up at most this share of the mains to the others.
MOST_FREED = 0.6
# A replay after a restart must find the verdicts that its hours first had.
KEPT_HOURS = 16


class Presence:
    """One home's evidence. Each hour gets a verdict, and an appliance that is probably absent then gets nothing."""

    def __init__(self, priors: Sequence[UsagePrior], step_s: int, *, hourly: bool, memory: bytes = b"") -> None:
        """If estimates come `hourly`, an hour's own evidence counts towards its verdict. A bad `memory` is ignored."""
        self._priors = [_prior_terms(each.ownership, each.uses_a_day) for each in priors]
        self._step_s, self._hourly = step_s, hourly
        self._uses_a_watt = np.array([step_s / HOUR_S / each.use_wh for each in priors])
        count = len(priors)
        # The evidence is each appliance's uses and then the days of readings: before the newest hour, and within it.
        fields = [("counted_to", "<i8"), ("earlier", "<f8", (count + 1,)), ("newest", "<f8", (count + 1,))]
        layout = np.dtype([*fields, ("hours", "<i4", (KEPT_HOURS,)), ("verdicts", "u1", (KEPT_HOURS, count))])
        self._state = np.zeros((), layout)
        self._state["counted_to"] = self._state["hours"] = -1
        if len(memory) == layout.itemsize:
            stored = np.frombuffer(memory, layout).reshape(())
            if all(((stored[name] >= 0) & (stored[name] < 1e6)).all() for name in ("earlier", "newest")):
                self._state = stored.copy()
        self._most = np.append(np.full(count, MOST_USES_AN_HOUR), 1)

    def memory(self) -> bytes:
        """Return the evidence, and the verdicts of the last hours."""
        return self._state.tobytes()

    def copy(self) -> "Presence":
        """Return a copy that learns apart."""
        return deepcopy(self, {id(self._priors): self._priors})

    def probabilities(self) -> NDArray[np.float64]:
        """Return the probability that the home has each appliance, by all that has been seen."""
        return logistic(np.array(self._log_odds()))

    def apply(
        self, numbers: NDArray[np.int32], mains: Float32s, watts: Float32s, on: Float32s, start: int, stop: int
    ) -> None:
        """Learn from the steps from `start` to `stop`, and clear absent appliances in place. No step teaches twice."""
        known = start + np.flatnonzero(numbers[start:stop] >= 0)
        if not len(known):
            return
        times = numbers[known].astype(np.int64) * self._step_s
        hours, firsts, lengths = np.unique(times // HOUR_S, return_index=True, return_counts=True)
        sure = np.clip((on[known] - SURE[0]) / (SURE[1] - SURE[0]), 0, 1) * watts[known] * self._uses_a_watt
        evidence = np.column_stack([sure, np.full(len(known), self._step_s / (24 * HOUR_S))])
        evidence = np.add.reduceat(evidence * (times > self._state["counted_to"])[:, None], firsts)
        lasts = times[firsts + lengths - 1].tolist()
        verdicts = [self._hour(*each) for each in zip(hours.tolist(), lasts, evidence, strict=True)]
        present = np.repeat(verdicts, lengths, axis=0)
        watts[known], on[known] = _without_absent(present, mains[known], watts[known], on[known])

    def _hour(self, hour: int, last: int, evidence: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Take in the evidence of an hour's steps up to the time `last`, and return that hour's verdict."""
        state, slot = self._state, hour % KEPT_HOURS
        counted_to = int(state["counted_to"])
        if hour > counted_to // HOUR_S:
            state["earlier"] = KEPT_AN_HOUR * self._evidence()
            state["newest"] = 0
        state["counted_to"] = max(last, counted_to)
        if self._hourly:
            state["newest"] += evidence
        if state["hours"][slot] == hour:
            verdict = state["verdicts"][slot] > 0
        else:
            verdict = np.array(self._log_odds()) >= 0
            if last > counted_to:
                state["hours"][slot], state["verdicts"][slot] = hour, verdict
        if not self._hourly:
            state["newest"] += evidence
        return np.asarray(verdict)

    def _evidence(self) -> NDArray[np.float64]:
        return np.asarray(self._state["earlier"] + np.minimum(self._state["newest"], self._most))

    def _log_odds(self) -> list[float]:
        *uses, days = self._evidence().tolist()
        # Each pair of terms is the log-likelihood of a Poisson count whose daily rate has a gamma prior.
        return [
            constant
            + (lgamma(seen + OWNER_SHAPE) - (seen + OWNER_SHAPE) * log(owner_days + days))
            - (lgamma(seen + MISTAKE_SHAPE) - (seen + MISTAKE_SHAPE) * log(mistake_days + days))
            for (constant, owner_days, mistake_days), seen in zip(self._priors, uses, strict=True)
        ]


def _without_absent(
    present: NDArray[np.bool_], mains: Float32s, watts: Float32s, on: Float32s
) -> tuple[Float32s, Float32s]:
    """Clear the absent appliances. A load that looked like one of them is then likelier to be one of the others."""
    mains = mains[:, None] + 1
    freed = np.minimum((watts * ~present).sum(axis=1, keepdims=True) / mains, MOST_FREED)
    # Only an appliance that would draw most of the load competes for it.
    gain = present * (1 - freed) ** -np.minimum(watts / (on * mains + 1), 1)
    return watts * gain, on * gain / (on * gain + 1 - on * present)


@cache
def _prior_terms(ownership: float, uses_a_day: float) -> tuple[float, float, float]:
    """The part of the log-odds that no evidence changes, and the rate parameters of the two gamma priors."""
    owner_days, mistake_days = OWNER_SHAPE / uses_a_day, MISTAKE_SHAPE / (uses_a_day * MISTAKE_RATE)
    owner = OWNER_SHAPE * log(owner_days) - lgamma(OWNER_SHAPE)
    mistake = MISTAKE_SHAPE * log(mistake_days) - lgamma(MISTAKE_SHAPE)
    return log(ownership / (1 - ownership)) + owner - mistake, owner_days, mistake_days
