"""The factorial hidden Markov model, whose chains switch more readily at an edge of their own size in the mains."""

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.appliances.decoder import Decoder
from edge_agent.analysis.appliances.edges import FAST_S
from edge_agent.analysis.appliances.method import Floats
from wattsift_proto.appliance_model import MAX_STATES, ApplianceSpec
from wattsift_proto.archive import Refused
from wattsift_proto.model_file import ModelFile

# Edges are binned evenly in sign(size) ln(1 + |size| / 100), from -5 to 5. Whole watts bin alike on any processor.
EDGE_BINS = 400
_SCALED = np.linspace(-5, 5, EDGE_BINS + 1)[1:-1]
_BIN_BOUNDS_W = np.round(np.sign(_SCALED) * 100 * np.expm1(np.abs(_SCALED))).astype(np.float32)
# Claims are stored as whole multiples of this in their logarithm, which compresses well.
CLAIM_UNIT = 0.25
# Larger groups cost four times as much for each chain added.
GROUP = 3
# Levels may add up to this much more than the load before that counts against them.
SLACK_W = 100


def edge_bins(sizes: Floats) -> NDArray[np.int32]:
    """Each edge's bin, and -1 where there is none."""
    bins = np.full(len(sizes), -1, np.int32)
    edges = np.flatnonzero(sizes)
    bins[edges] = np.searchsorted(_BIN_BOUNDS_W, sizes[edges])
    return bins


class Factorial:
    """Decodes neighbours in the model's order jointly, so the cost grows in line with the number of appliances.

    Training orders appliances by power, which puts those that compete for an edge together.
    """

    def __init__(self, model: ModelFile[ApplianceSpec], chosen: list[int]) -> None:
        self.levels = np.zeros((len(chosen), MAX_STATES), np.float32)
        self.frequencies = np.zeros_like(self.levels)
        quiet = np.zeros((len(chosen), MAX_STATES, MAX_STATES))
        claims = np.zeros((EDGE_BINS, *quiet.shape))
        for position, index in enumerate(chosen):
            appliance = model.spec.appliances[index]
            states = len(appliance.levels_w)
            self.levels[position, :states] = appliance.levels_w
            self.frequencies[position, :states] = appliance.frequencies
            quiet[position, :states, :states] = _stored(model, f"{index}/quiet", (states, states), 0, 2)
            odds = np.exp(CLAIM_UNIT * _stored(model, f"{index}/claims", (states, states, EDGE_BINS), -128, 127))
            switches = np.array(appliance.transitions) * (1 - np.eye(states))
            claims[:, position, :states, :states] = switches * odds.transpose(2, 0, 1)
        penalty = 0.1 if model.spec.step_s < FAST_S else 0.3
        groups = np.array_split(np.arange(len(chosen)), -(-len(chosen) // GROUP))
        self._decoders = [Decoder(each[0], self.levels[each], quiet[each], claims[:, each], penalty) for each in groups]

    def begin(self) -> Floats:
        """The forward message of each group, before anything is seen."""
        forward = np.zeros((len(self._decoders), MAX_STATES**GROUP), np.float32)
        for message, decoder in zip(forward, self._decoders, strict=True):
            chains = self.frequencies[decoder.first : decoder.first + decoder.chains]
            message[: decoder.states] = np.prod(np.meshgrid(*chains, indexing="ij"), axis=0).ravel()
        return forward

    def smooth(
        self, forward: Floats, lengths: list[int], factors: Floats, edges: Floats, load: Floats, block: int
    ) -> Floats:
        """The probability of each state of each chain, for sequences laid end to end. Moves each one's `forward` on."""
        marginals = np.zeros_like(factors)
        steps, bins, room = np.array(lengths, np.int32), edge_bins(edges), load + np.float32(SLACK_W)
        for group, decoder in enumerate(self._decoders):
            decoder.smooth(forward[:, group], steps, factors, bins, room, block, marginals)
        return marginals


def _stored(
    model: ModelFile[ApplianceSpec], name: str, shape: tuple[int, ...], least: float, most: float
) -> NDArray[np.float64]:
    array = model.arrays.get(name)
    if (
        array is None
        or array.shape != shape
        or array.dtype.kind not in "if"
        or not ((array >= least) & (array <= most)).all()
    ):
        raise Refused("malformed", f"the model's array {name} is missing or damaged")
    return array.astype(np.float64)
