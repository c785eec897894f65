"""The network's operations in NumPy, each of which notes how to pass a gradient back. Tensors have channels last."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.nilm.convolution import gather_taps, scatter_taps, where_positive
from edge_agent.analysis.nilm.estimates import Float32s
from edge_agent.analysis.nilm.unet import Weights


@dataclass(slots=True)
class Tensor:
    values: Float32s
    is_input: bool = False
    gradient: Float32s | None = None

    def receive(self, gradient: Float32s) -> None:
        self.gradient = gradient if self.gradient is None else self.gradient + gradient


class Tape:
    """One pass forwards, which `gradients` then runs backwards."""

    def __init__(self, weights: Weights, minutes: NDArray[np.intp]) -> None:
        """`minutes` has the minute of each step that is judged, in order and none twice."""
        self._weights, self._minutes = weights, minutes
        self._gradients: Weights = {}
        self._steps: list[tuple[Tensor, Callable[[Float32s], None]]] = []

    def convolve(self, name: str, values: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
        kernel = self._weights[f"{name}/kernel"]
        taps, _, outputs = kernel.shape
        matrix = np.concatenate([kernel.reshape(-1, outputs), self._weights[f"{name}/bias"][None]])
        rows = gather_taps(np.ascontiguousarray(values.values), taps, stride, dilation).reshape(-1, len(matrix))
        windows = len(values.values)

        def backwards(gradient: Float32s) -> None:
            gradient = gradient.reshape(-1, outputs)
            by_weight = rows.T @ gradient
            self._gradients[f"{name}/kernel"] = by_weight[:-1].reshape(kernel.shape)
            self._gradients[f"{name}/bias"] = by_weight[-1]
            if not values.is_input:
                by_tap = (gradient @ matrix[:-1].T).reshape(windows, -1, len(matrix) - 1)
                values.receive(scatter_taps(by_tap, taps, stride, dilation) if taps > 1 else by_tap)

        return self._note((rows @ matrix).reshape(windows, -1, outputs), backwards)

    def relu(self, values: Tensor) -> Tensor:
        before = values.values
        return self._note(where_positive(before, before), lambda each: values.receive(where_positive(before, each)))

    def add(self, first: Tensor, second: Tensor) -> Tensor:
        def backwards(gradient: Float32s) -> None:
            first.receive(gradient)
            second.receive(gradient)

        return self._note(first.values + second.values, backwards)

    def unfold(self, values: Tensor, channels: int) -> Tensor:
        shape = values.values.shape
        return self._note(
            values.values.reshape(shape[0], -1, channels), lambda each: values.receive(each.reshape(shape))
        )

    def near_steps(self, values: Tensor, level: int) -> Tensor:
        """Keep everything, since training judges steps throughout its windows."""
        return values

    def at_steps(self, values: Tensor) -> Tensor:
        if len(self._minutes) == values.values.shape[1]:
            return values

        def backwards(gradient: Float32s) -> None:
            spread = np.zeros_like(values.values)
            spread[:, self._minutes] = gradient
            values.receive(spread)

        return self._note(values.values.take(self._minutes, axis=1), backwards)

    def gradients(self, result: Tensor, gradient: Float32s) -> Weights:
        """Return the gradient of a loss by each weight, given its gradient by the result."""
        result.receive(gradient)
        while self._steps:
            tensor, backwards = self._steps.pop()
            if tensor.gradient is not None:
                backwards(tensor.gradient)
        return self._gradients

    def _note(self, values: Float32s, backwards: Callable[[Float32s], None]) -> Tensor:
        self._steps.append((tensor := Tensor(values), backwards))
        return tensor
