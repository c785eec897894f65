"""The network as ONNX, up to its last hidden layer. The head stays a plain array, so that NumPy can refit it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge_agent.analysis.nilm.network_inputs import MINUTE_INPUTS, STEP_INPUTS
from edge_agent.analysis.nilm.unet import CHANNELS, HIDDEN, REACH_MINUTES, Weights, hidden_layer

OPSET = 17
IR_VERSION = 8
_HEIGHT, _TIME = 2, 3


def to_onnx(weights: Weights) -> bytes:
    """Return the graph from `minutes`, `steps` and each step's minute, `places`, to `hidden`."""
    graph = _Graph(weights)
    last = graph.node("Squeeze", hidden_layer(graph, graph.as_image("minutes"), graph.as_image("steps")), [_HEIGHT])
    graph.nodes.append(helper.make_node("Transpose", [last], ["hidden"], perm=[0, 2, 1]))
    inputs = [
        helper.make_tensor_value_info("minutes", TensorProto.FLOAT, ["windows", MINUTE_INPUTS, "minutes"]),
        helper.make_tensor_value_info("steps", TensorProto.FLOAT, ["windows", STEP_INPUTS, "steps"]),
        helper.make_tensor_value_info("places", TensorProto.INT64, ["steps"]),
    ]
    output = helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["windows", "steps", HIDDEN])
    body = helper.make_graph(graph.nodes, "appliances", inputs, [output], graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return bytes(model.SerializeToString())


def from_onnx(content: bytes) -> Weights:
    """Return the weights that `to_onnx` stored."""
    stored = {each.name: numpy_helper.to_array(each) for each in onnx.load_from_string(content).graph.initializer}
    return {name: np.ascontiguousarray(values.T) for name, values in stored.items() if "/" in name}


class _Graph:
    """The network's operations, recorded as nodes. A tensor is a name.

    Its axes are windows, channels, a height of one and time, because onnxruntime's fastest convolutions are of images.
    """

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        # The minutes that `near_steps` keeps start and stop on whole times of the deepest level.
        longest = 2 ** (len(CHANNELS) - 1)
        earliest = self.node("Max", self.node("Sub", self.node("ReduceMin", "places"), [REACH_MINUTES]), [0])
        latest = self.node("Add", self.node("ReduceMax", "places"), [REACH_MINUTES + longest])
        self._kept = [self.node("Sub", each, self.node("Mod", each, [longest])) for each in (earliest, latest)]

    def convolve(self, name: str, values: str, stride: int = 1, dilation: int = 1) -> str:
        kernel, bias = parts = f"{name}/kernel", f"{name}/bias"
        self.constants += [numpy_helper.from_array(np.ascontiguousarray(self._weights[part].T), part) for part in parts]
        padding = dilation if len(self._weights[kernel]) > 1 else 0
        shape = {"strides": [1, stride], "dilations": [1, dilation], "pads": [0, padding, 0, padding]}
        return self.node("Conv", values, self.as_image(kernel), bias, **shape)

    def relu(self, values: str) -> str:
        return self.node("Relu", values)

    def add(self, first: str, second: str) -> str:
        return self.node("Add", first, second)

    def unfold(self, values: str, channels: int) -> str:
        halves = self.node("Transpose", self.node("Reshape", values, [0, 2, channels, -1]), perm=[0, 2, 3, 1])
        return self.node("Reshape", halves, [0, channels, 1, -1])

    def near_steps(self, values: str, level: int) -> str:
        return self.node("Slice", values, *(self.node("Div", each, [2**level]) for each in self._kept), [_TIME])

    def at_steps(self, values: str) -> str:
        return self.node("Gather", values, self.node("Sub", "places", self._kept[0]), axis=_TIME)

    def as_image(self, values: str) -> str:
        return self.node("Unsqueeze", values, [_HEIGHT])

    def node(self, operator: str, *inputs: str | list[int], **attributes: Any) -> str:
        """Add a node and return its output. An input is a tensor or a list of constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name := f"t{len(self.nodes)}"], **attributes))
        return name

    def _constant(self, values: list[int]) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, np.int64), name := f"c{len(self.constants)}"))
        return name
