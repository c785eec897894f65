import numpy as np
import pytest

from cloud_trainer.appliances.onnx_network import from_onnx
from edge_agent.analysis.nilm.backpropagation import Tape, Tensor
from edge_agent.analysis.nilm.graph_weights import weights_in
from edge_agent.analysis.nilm.network import BODY, NetworkBody
from edge_agent.analysis.nilm.network_inputs import MainsWindows
from edge_agent.analysis.nilm.unet import hidden_layer
from edge_agent.starter import starter_model

RANDOM = np.random.default_rng(0)
WINDOWS = MainsWindows(RANDOM.gamma(1, 500, (2, 128)).astype(np.float32), np.zeros(2, np.float32), 30)
STEPS = np.arange(1, 128, 4)


def forwards(weights):
    tape, inputs = Tape(weights, STEPS // 2), (WINDOWS.minute_inputs(), WINDOWS.step_inputs(STEPS))
    return tape, hidden_layer(tape, *(Tensor(each.swapaxes(1, 2)) for each in inputs))


def test_the_weights_are_those_that_onnx_finds_and_a_change_to_them_reaches_the_graph():
    graph = bytearray(starter_model().graphs[BODY])
    weights = weights_in(graph)
    weights["down1/kernel"][1] *= 2
    np.testing.assert_equal(weights, from_onnx(bytes(graph)))
    assert graph != starter_model().graphs[BODY]
    np.testing.assert_allclose(forwards(weights)[1].values, NetworkBody(bytes(graph)).hidden(WINDOWS, STEPS), atol=2e-3)


@pytest.mark.parametrize("first", [0, 15, 16, 17, 143, 144, 272, 329, 495, 496, 509])
def test_leaving_out_the_minutes_far_from_a_block_changes_nothing(first):
    windows = MainsWindows(np.random.default_rng(1).gamma(1, 500, (2, 512)).astype("f"), np.zeros(2, "f"), 60)
    body, block = NetworkBody(starter_model().graphs[BODY]), np.arange(first, first + 3)
    np.testing.assert_allclose(body.hidden(windows, block), body.hidden(windows, np.arange(512))[:, block], atol=1e-5)


@pytest.mark.parametrize("name", ["down0/kernel", "down2/kernel", "block3_3/kernel", "up1/bias", "step/kernel"])
def test_a_gradient_predicts_a_small_change(name):
    weights = weights_in(bytearray(starter_model().graphs[BODY]))
    tape, hidden = forwards(weights)
    gradient = tape.gradients(hidden, np.ones_like(hidden.values))[name]
    nudge = 1e-3 * gradient / np.linalg.norm(gradient)
    up, down = (forwards(weights | {name: weights[name] + by})[1].values.sum(dtype=float) for by in (nudge, -nudge))
    assert (up - down) / 2 == pytest.approx((gradient * nudge).sum(), rel=0.02)
