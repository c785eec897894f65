"""The default method: a network judges each step from a window of the mains that ends a delay later.

The network's body is an ONNX graph that ends at its last hidden layer. Its head is a plain array, so that a gateway
can refit it with NumPy alone.
"""

from collections.abc import Iterator
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.logistic import logistic
from edge_agent.analysis.nilm.classifier import open_session
from edge_agent.analysis.nilm.estimates import Float32s
from edge_agent.analysis.nilm.methods import BLOCKS_PER_DELAY, BlockTiming, StepRange
from edge_agent.analysis.nilm.network_inputs import MINUTE_S, QUICK_WINDOW_MINUTES, WINDOW_MINUTES, MainsWindows
from edge_agent.analysis.threads import map_on_threads
from wattsift_proto.contract.appliance_model import FINAL_DELAY_S, ApplianceSpec
from wattsift_proto.contract.archive import Refused
from wattsift_proto.contract.model_file import ModelFile

# The names of the two parts in a model file.
BODY, HEAD = "network", "head"
# A quick block is short, since every minute of look-ahead counts. A final block is an hour.
FINAL_BLOCK_MINUTES = 60
# Windows are worked on this many minutes at a time: few for a gateway's memory, and more for a file's speed.
MINUTES_AT_ONCE, BULK_MINUTES_AT_ONCE = 512, 8192
# Slight suspicions would add up to much energy, so power fades out between these probabilities of being on.
FADE = 0.1, 0.4
NEWTON_STEPS = 8
# An error in a share counts by the power that it is a share of, up to this many times the unit.
SHARE_UNIT_W, MOST_SHARE_WEIGHT = 600, 6


class NetworkBody:
    """The network up to its last hidden layer."""

    def __init__(self, content: bytes) -> None:
        """Raises Refused if the graph cannot be run."""
        try:
            self._session = open_session(content, fused=True)
            quiet = MainsWindows(np.zeros((1, 8), np.float32), np.zeros(1, np.float32), MINUTE_S)
            self.width = self.hidden(quiet, np.arange(2)).shape[2]
        except Exception as error:  # onnxruntime's errors have no common base
            raise Refused("malformed", f"the model's network cannot be run: {error}") from error

    def hidden(self, windows: MainsWindows, steps: NDArray[np.intp]) -> Float32s:
        """Return the last hidden layer at some steps of each window, by window, step and unit."""
        inputs = {
            "minutes": windows.minute_inputs(),
            "steps": windows.step_inputs(steps),
            "places": (steps // windows.steps_a_minute).astype(np.int64),
        }
        hidden: Float32s = self._session.run(["hidden"], inputs)[0]
        return hidden


# The quick and the final estimate share one session, as do models that differ only in their heads.
_bodies: WeakValueDictionary[bytes, NetworkBody] = WeakValueDictionary()


def apply_head(head: Float32s, hidden: Float32s) -> Float32s:
    """Return the outputs, each between 0 and 1, for rows of the last hidden layer.

    The head has a row for each unit and a last one for the bias. Its columns give each appliance's probability of
    being on, and then each one's share of the available power.
    """
    # In double precision the order of the sums, which follows the number of rows, is lost in the rounding.
    logits = (hidden @ head[:-1].astype(np.float64) + head[-1]).astype(np.float32)
    return np.asarray(1 / (1 + np.exp(-np.maximum(logits, -30))), np.float32)


def share_weights(available_w: Float32s) -> Float32s:
    """Return how much an error in a share counts in training."""
    return np.minimum(available_w / SHARE_UNIT_W, MOST_SHARE_WEIGHT)


def refit_head(head: Float32s, hidden: Float32s, targets: Float32s, weights: Float32s, ridge: float = 1) -> Float32s:
    """Return a head that fits some rows, by logistic regression with a `ridge` that pulls towards the given head.

    `targets` and `weights` have a row for each of `hidden`, and a column for each of the head's.
    """
    rows = np.column_stack([hidden, np.ones(len(hidden), np.float32)])
    columns = zip(head.T.astype(np.float64), targets.T, weights.T, strict=True)
    return np.column_stack([_logistic_regression(rows, *column, ridge) for column in columns]).astype(np.float32)


def _logistic_regression(
    rows: Float32s, prior: NDArray[np.float64], target: Float32s, weight: Float32s, ridge: float
) -> NDArray[np.float64]:
    def loss(column: NDArray[np.float64]) -> float:
        logits = rows @ column.astype(np.float32)
        return float(weight @ (np.logaddexp(0, logits) - target * logits) + ridge / 2 * np.sum((column - prior) ** 2))

    column, least = prior, loss(prior)
    for _ in range(NEWTON_STEPS):
        fitted = logistic(rows @ column.astype(np.float32))
        gradient = (weight * (fitted - target)) @ rows + ridge * (column - prior)
        hessian = (rows.T * (weight * fitted * (1 - fitted))) @ rows + ridge * np.eye(len(column))
        step = np.linalg.solve(hessian, gradient)
        # Far from the minimum a whole Newton step overshoots.
        for _ in range(12):
            if (reached := loss(column - step)) < least:
                column, least = column - step, reached
                break
            step /= 2
    return column


def network_timing(delay_s: int, step_s: int) -> BlockTiming:
    """Return blocks and windows of whole minutes, such that a block's window ends one delay after its start."""
    ahead, per_minute = delay_s // MINUTE_S, MINUTE_S // step_s
    if delay_s == FINAL_DELAY_S:
        window, block = WINDOW_MINUTES, FINAL_BLOCK_MINUTES
    else:
        window, block = QUICK_WINDOW_MINUTES, max(1, ahead // BLOCKS_PER_DELAY)
    # The buffer needs a step beyond the block's first, which a delay of one step allows when counted from its end.
    ahead += ahead * per_minute == 1
    return BlockTiming((window - ahead) * per_minute, block * per_minute, ahead * per_minute - 1)


class NetworkMethod:
    """Runs a model's network on the blocks of any number of streams."""

    def __init__(self, model: ModelFile[ApplianceSpec], chosen: list[int], delay_s: int, *, bulk: bool = False) -> None:
        """Load the network for the `chosen` appliances. Raises Refused if the model is damaged."""
        appliances = model.spec.appliances
        self.timing = network_timing(delay_s, model.spec.step_s)
        graph = model.graphs.get(BODY, b"")
        self.body = _bodies[graph] = _bodies.get(graph) or NetworkBody(graph)
        head = model.arrays.get(HEAD)
        shape = (self.body.width + 1, 2 * len(appliances))
        if head is None or head.shape != shape or head.dtype != np.float32 or not np.isfinite(head).all():
            raise Refused("malformed", f"the model's array {HEAD} is missing or damaged")
        self._head = head[:, [*chosen, *(len(appliances) + index for index in chosen)]]
        self._odds = np.array([appliances[index].odds for index in chosen], np.float32)
        self._step_s, self._bulk = model.spec.step_s, bulk

    def initial_state(self) -> Float32s:
        """Return nothing, since a window holds all that the network knows."""
        return np.empty(0, np.float32)

    def summary(self) -> dict[str, float]:
        """Return nothing, since the network keeps no account of its work."""
        return {}

    def estimate(self, jobs: list[StepRange], load: Float32s) -> tuple[Float32s, Float32s]:
        """Return watts above standby and the score of being on, by appliance, for the jobs' steps end to end."""
        parts = map_on_threads(self._judge, self._windows(jobs), is_large=self._bulk)
        watts, on = (np.concatenate(each).reshape(len(load), -1) for each in zip(*parts, strict=True))
        return watts, on

    def _judge(self, rows: tuple[Float32s, Float32s]) -> tuple[Float32s, Float32s]:
        """Return the watts and the scores of some windows' blocks, by window, step and appliance."""
        windows, steps = MainsWindows(*rows, self._step_s), self.timing.history + np.arange(self.timing.block)
        on, share = np.dsplit(apply_head(self._head, self.body.hidden(windows, steps)), 2)
        belief = np.clip((on - FADE[0]) / (FADE[1] - FADE[0]), 0, 1)
        return share * belief * windows.available_w(steps)[:, :, None], on * self._odds / (on * self._odds + (1 - on))

    def _windows(self, jobs: list[StepRange]) -> Iterator[tuple[Float32s, Float32s]]:
        """Yield the power and the baseload of a few blocks' windows at a time."""
        history, block, horizon = self.timing
        firsts = [(job.buffer, first) for job in jobs for first in range(job.start, job.start + job.steps, block)]
        minutes = BULK_MINUTES_AT_ONCE if self._bulk else MINUTES_AT_ONCE
        at_once = minutes * MINUTE_S // self._step_s // (history + horizon + 1)
        for done in range(0, len(firsts), at_once):
            some = firsts[done : done + at_once]
            watts = np.array([buffer.watts[first - history : first + horizon + 1] for buffer, first in some])
            yield watts, np.array([buffer.base[first + horizon] for buffer, first in some])
