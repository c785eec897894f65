"""A pretopological space: weights between sites, thresholds, and a rule that together define a pseudoclosure.

Seeds, closures and their quasi-hierarchy follow Algorithms 2 to 5 of Lévy et al. (2022).
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cloud_trainer.hierarchy.distances import Indices, Reals
from cloud_trainer.hierarchy.kernels import ClosureKernel
from cloud_trainer.hierarchy.neighbours import NeighbourTable, Relation
from edge_agent.analysis.threads import map_on_threads, thread_count

Sets = NDArray[np.bool_]
"""A row for each set and a column for each site."""

# Three weights of 1/10 must reach a threshold of 0.3.
_ROUNDING = 1 - 1e-6

_SAMPLED, _MOST = 256, 1_024

BitSets = NDArray[np.uint64]
"""A row for each set, with 64 sites to a word."""

# A set that creeps along a line takes hundreds of steps, nearly all of them equivalent to the next.
_MOST_STEPS = 32
_WORDS_AT_ONCE = 100_000
# With fewer sets times sites, starting threads takes longer than they save.
_LEAST_SHARED_CELLS = 50_000


class Space:
    """a(A) is A with every site that passes all the relations of at least one clause.

    Weights are never negative, so the space is isotone (type V in Lévy et al., 2022) and every set has a closure.
    """

    def __init__(self, clauses: Sequence[Sequence[Relation]]) -> None:
        relations = [relation for clause in clauses for relation in clause]
        self.sites: int = relations[0].weights.shape[0]
        self._thresholds = [relation.threshold for relation in relations]
        by_receiver = sparse.vstack([each.weights.T.tocsr() for each in relations], format="csr", dtype=np.float32)
        self._kernel = ClosureKernel(by_receiver, list(accumulate(map(len, clauses))))

    @property
    def fixed_threshold(self) -> float | None:
        """The first relation's threshold if every relation has its own, or None if one is left to choose."""
        return None if None in self._thresholds else self._thresholds[0]

    def pseudoclosure(self, sets: Sets, threshold: float) -> Sets:
        return self._grow(sets, [threshold], 1)[1] >= 0

    def closure(self, sets: Sets, threshold: float) -> Sets:
        return self.steps(sets, threshold) >= 0

    def steps(self, sets: Sets, threshold: float) -> NDArray[np.int32]:
        """Return how often the pseudoclosure is applied to each set before it holds each site, or -1 for never."""
        return self._grow(sets, [threshold], self.sites)[1]

    def stages(self, sets: Sets, thresholds: Sequence[float]) -> NDArray[np.uint8]:
        """Close the sets at falling thresholds. In the result, `stages <= i` are the closures at `thresholds[i]`.

        A closure at one threshold lies within that at the next, so all of them cost no more than the last.
        """
        return self._grow(sets, thresholds, self.sites)[0]

    def _grow(
        self, sets: Sets, thresholds: Sequence[float], most_steps: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
        table = np.array([[fixed or each for fixed in self._thresholds] for each in thresholds]) * _ROUNDING
        seeds = np.ascontiguousarray(sets).view(np.uint8)
        is_large = seeds.size >= _LEAST_SHARED_CELLS
        shares = np.array_split(seeds, thread_count() if is_large else 1)
        parts = map_on_threads(lambda some: self._kernel.grow(some, table, most_steps), shares, is_large=is_large)
        stages, steps = map(np.concatenate, zip(*parts, strict=True))
        return stages, steps


def choose_seeds(tables: Sequence[NeighbourTable], seeding: str, rng: np.random.Generator) -> Sets:
    """Return the seeds of a sample of sites, then one for each part of the portfolio that the sample missed.

    There is a table for each clause of the rule, and each seed follows one of them.
    """
    sites = len(tables[0])
    starts = rng.permutation(np.flatnonzero(np.concatenate([table[:, 0] >= 0 for table in tables])))
    neighbours = np.concatenate(tables)
    sets = np.zeros((min(len(starts), _MOST), sites + 1), bool)  # The last column is where -1 points.
    touched = np.zeros((len(tables), sites + 1), bool)
    count, batch = 0, _SAMPLED
    while len(starts) and count < _MOST:
        (clauses, firsts), members = np.divmod(starts[:batch], sites), neighbours[starts[:batch]]
        if seeding == "random":
            members = np.array([_random_walk(tables[at], site, rng) for at, site in zip(clauses, firsts, strict=True)])
        members = np.column_stack([firsts, members])
        sets[count + np.arange(len(members))[:, None], members] = touched[clauses[:, None], members] = True
        touched[:, -1] = False
        starts, count, batch = starts[batch:], count + len(members), 1
        starts = starts[~touched[starts[:, None] // sites, neighbours[starts]].any(axis=1)]
    return sets[:count, :sites]


class QuasiHierarchy(NamedTuple):
    """Sets from large to small. One may be linked to several that are larger, so this is not a tree."""

    sets: BitSets
    links: NDArray[np.bool_]  # [f, g]: g attracts f

    @property
    def roots(self) -> BitSets:
        return self.sets[~self.links.any(axis=1)]


def pack_sets(sets: Sets) -> BitSets:
    words = np.zeros((len(sets), -(-sets.shape[1] // 64) * 8), np.uint8)
    words[:, : -(-sets.shape[1] // 8)] = np.packbits(sets, axis=1)
    return words.view(np.uint64)


def unpack_sets(sets: BitSets, sites: int) -> Sets:
    return np.unpackbits(sets.view(np.uint8), axis=-1, count=sites).view(np.bool_)


def sizes(sets: BitSets) -> Indices:
    return np.asarray(np.einsum("...i->...", np.bitwise_count(sets), dtype=np.int64))


def overlap_sizes(sets: BitSets, others: BitSets) -> Indices:
    """Return the size of the intersection of each set with each of the others."""
    step = max(_WORDS_AT_ONCE // max(others.size, 1), 1)
    blocks = [sizes(sets[at : at + step, None] & others) for at in range(0, len(sets), step)]
    return np.concatenate(blocks) if blocks else np.zeros((0, len(others)), np.int64)


def unique_sets(sets: BitSets) -> tuple[BitSets, Indices]:
    """Return each set once, from large to small and then by first site, with how often it came."""
    keys = np.ascontiguousarray(~sets).view(f"V{sets.shape[1] * 8}").ravel()
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(-sizes(sets[first]), kind="stable")
    return sets[first[order]], counts[order]


def elementary_subsets(space: Space, seeds: Sets, threshold: float) -> BitSets:
    """Return the seeds, their closures and the sets on the way."""
    chains = []
    for steps in space.steps(seeds, threshold).view(np.uint32):  # As unsigned, -1 comes after every step.
        last = int(steps.view(np.int32).max())
        taken = np.arange(last + 1) if last < _MOST_STEPS else np.geomspace(1, last + 1, _MOST_STEPS).round() - 1
        chains.append(pack_sets(steps <= taken.astype(np.uint32)[:, None]))
    return unique_sets(np.concatenate(chains))[0]


def attraction(sets: BitSets, others: BitSets) -> Reals:
    """Return at [f, g] how strongly g attracts f: |G| / |F| * |F and G| / |F|."""
    return overlap_sizes(sets, others) * sizes(others) / sizes(sets)[:, None] ** 2


def quasi_hierarchy(sets: BitSets, link: float) -> QuasiHierarchy:
    """Link different sets, given from large to small. Of two that attract each other, only the larger is kept."""
    counts = sizes(sets)
    kept = np.ones(len(sets), bool)
    # A set attracts a larger one by at most the square of their ratio, and is attracted by it no less.
    ends = np.searchsorted(-(counts**2), -link * counts**2, side="right")
    for at, end in enumerate(ends):
        if kept[at]:
            rivals = at + 1 + np.flatnonzero(kept[at + 1 : end])
            kept[rivals] = attraction(sets[at : at + 1], sets.take(rivals, axis=0))[0] < link
    links = attraction(sets[kept], sets[kept]) >= link
    np.fill_diagonal(links, False)
    return QuasiHierarchy(sets[kept], links)


def _random_walk(table: NeighbourTable, site: int, rng: np.random.Generator) -> NeighbourTable:
    """From neighbour to neighbour, never to a site already visited."""
    path, visited = [site], {site, -1}
    for _ in range(table.shape[1]):
        if not (fresh := [other for other in table[path[-1]].tolist() if other not in visited]):
            break
        path.append(fresh[int(rng.random() * len(fresh))])
        visited.add(path[-1])
    return np.array(path[1:] + [-1] * (table.shape[1] + 1 - len(path)), np.int32)
