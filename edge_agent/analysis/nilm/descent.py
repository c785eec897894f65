"""Gradient descent on the network: what training in the cloud and teaching on a gateway share."""

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.logistic import logistic
from edge_agent.analysis.nilm.backpropagation import Tape, Tensor
from edge_agent.analysis.nilm.estimates import Float32s
from edge_agent.analysis.nilm.network import HEAD
from edge_agent.analysis.nilm.unet import Weights, hidden_layer

# The learning rate falls to zero over this last share of the updates.
COOLING = 0.6


def loss_gradients(
    weights: Weights,
    judged_minutes: NDArray[np.intp],
    minutes: Float32s,
    steps: Float32s,
    answers: Float32s,
    importance: Float32s,
) -> Weights:
    """Return the gradient of the summed, weighted cross-entropy. The arrays are by window, time and channel."""
    tape = Tape(weights, judged_minutes)
    inputs = (Tensor(np.ascontiguousarray(each), is_input=True) for each in (minutes, steps))
    logits = tape.convolve(HEAD, hidden_layer(tape, *inputs))
    return tape.gradients(logits, importance * (logistic(logits.values) - answers))


def rate_share(done: int, updates: int, warm_up: int) -> float:
    """Return the share of the full learning rate for the next update: it rises, holds, and falls to zero."""
    return min((done + 1) / warm_up, 1, (updates - done) / (COOLING * updates))


class Adam:
    """The optimiser of Kingma and Ba (2015), for one array, which it changes in place."""

    def __init__(self, values: Float32s) -> None:
        self._values, self._count = values, 0
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)

    def update(self, gradient: Float32s, rate: float) -> None:
        self._count += 1
        rate *= (1 - 0.99**self._count) ** 0.5 / (1 - 0.9**self._count)
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient**2 - self._square)
        self._values -= rate * self._mean / (np.sqrt(self._square) + 1e-8)
