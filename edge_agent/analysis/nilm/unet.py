"""The network: a one-dimensional U-Net over minutes, and two small layers that judge each step of a minute.

It is written once, against a few operations. NumPy carries them out for training and teaching, and ONNX records them
for the estimates.
"""

from typing import Protocol, TypeVar

import numpy as np

from edge_agent.analysis.nilm.estimates import Float32s
from edge_agent.analysis.nilm.network import HEAD

# The channels at 1, 2, 4 and 8 minutes, and the dilation of each level's residual blocks on the way down.
CHANNELS = (32, 48, 64, 96)
DILATIONS = ((1,), (1,), (1, 2), (1, 2, 4, 8, 16, 1))
HIDDEN = 48
# From the last block of the deepest level onwards, a step depends on no time further than this from its own.
REACH_MINUTES = 16

Weights = dict[str, Float32s]
"""For each layer NAME: `NAME/kernel` by tap, input and output, and `NAME/bias`."""

Tensor = TypeVar("Tensor")


class Operations(Protocol[Tensor]):
    """What the network is made of. A tensor has windows, channels and time."""

    def convolve(self, name: str, values: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
        """Apply the named layer, with zeros beyond the ends."""

    def relu(self, values: Tensor) -> Tensor:
        """Set what is negative to zero."""

    def add(self, first: Tensor, second: Tensor) -> Tensor:
        """Add two tensors of one shape."""

    def unfold(self, values: Tensor, channels: int) -> Tensor:
        """Turn twice `channels` at each time into `channels` at twice as many times."""

    def near_steps(self, values: Tensor, level: int) -> Tensor:
        """Drop, if that saves work, a level's times that are more than `REACH_MINUTES` from the judged steps."""

    def at_steps(self, values: Tensor) -> Tensor:
        """Pick the minute of each step that is judged, from what `near_steps` kept."""


def hidden_layer(do: Operations[Tensor], minutes: Tensor, steps: Tensor) -> Tensor:
    """Return the last hidden layer at each step, from the inputs by minute and by step."""

    def block(name: str, values: Tensor, dilation: int = 1) -> Tensor:
        return do.add(values, do.relu(do.convolve(name, values, dilation=dilation)))

    values, skips = minutes, []
    for level, dilations in enumerate(DILATIONS):
        values = do.relu(do.convolve(f"down{level}", values, stride=2 if level else 1))
        for place, dilation in enumerate(dilations):
            if level + 1 == len(DILATIONS) and place + 1 == len(dilations):
                values = do.near_steps(values, level)
            values = block(f"block{level}_{place}", values, dilation)
        skips.append(values)
    for level in reversed(range(len(CHANNELS) - 1)):
        finer = do.unfold(do.convolve(f"up{level}", values), CHANNELS[level])
        values = block(f"merge{level}", do.add(do.near_steps(skips[level], level), finer))
    values = do.relu(do.add(do.convolve("context", do.at_steps(values)), do.convolve("step", steps)))
    return block("hidden", values)


def head_of(weights: Weights) -> Float32s:
    """Return the head as a model stores it, with a row for each hidden unit and a last one for the bias."""
    return np.vstack([weights[f"{HEAD}/kernel"][0], weights[f"{HEAD}/bias"]])


def with_head(weights: Weights, head: Float32s) -> Weights:
    """Return the weights with a head in the form that `head_of` gives."""
    return weights | {f"{HEAD}/kernel": head[None, :-1], f"{HEAD}/bias": head[-1]}
