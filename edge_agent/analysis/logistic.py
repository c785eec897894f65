"""The logistic function. A gateway lacks SciPy, and importing it would double the time that a worker takes to start."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def logistic(log_odds: NDArray[Any]) -> NDArray[Any]:
    """Return the probabilities, in the same precision. In this form no value overflows."""
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)
