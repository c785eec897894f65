"""Each site's nearest neighbours under one clause of the rule, found a block of rows at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cloud_trainer.hierarchy.criteria import Criterion
from cloud_trainer.hierarchy.distances import BLOCK_CELLS, DTW, NARROW, Category, Euclidean, Indices, Reals
from cloud_trainer.progress import Progress
from wattsift_proto.runtime.errors import UserError

NeighbourTable = NDArray[np.int32]
"""A row of neighbours for each site, nearest first, with -1 for none."""

_MAX_WEIGHTS = 30_000_000
_CANDIDATES = 3
# These count DTW cells over all pairs. Past the first only a shortlist is warped, and past the second nothing is.
_WARPED_CELLS, _MAX_WARPED_CELLS = 2e10, 2e12
# A neighbour is dropped if it is over twice as far away as its own k-th neighbour. Both numbers are squares.
_REACH, _ROUNDING = 2**2, 1e-5


class Relation(NamedTuple):
    """A site passes for a set when its row of `weights`, summed over the set, reaches the threshold."""

    weights: sparse.csr_array
    threshold: float | None = None  # None: the one that each call gives


class Neighbourhood(NamedTuple):
    nearest: NeighbourTable
    close: NeighbourTable  # the nearest, less those out of reach
    relations: list[Relation]


def find_neighbourhood(
    clause: Sequence[Criterion], count: int, rng: np.random.Generator, progress: Progress, discount_hubs: bool = False
) -> Neighbourhood:
    """Find each site's neighbours under one clause, and the relations that they define. Raises UserError.

    A criterion with a radius is a relation of its own, as in Lévy et al. (2022). The others share one, of nearest
    neighbours: taken apart, a site's neighbours by floor area would lie in every cluster of shape.
    """
    measured = [each for each in clause if isinstance(each.measure, Euclidean)]
    relations: list[Relation] = []
    if not measured:
        nearest = close = _random_peers(clause, count, rng)
    else:
        wanted = min(_CANDIDATES * count, len(measured[0].measure.known) - 1) if discount_hubs else count
        nearest, squares, relations = _search(clause, wanted, progress)
        close = nearest
        if discount_hubs:
            close, squares = _reduce_hubness(nearest, squares, count)
        if not relations:
            close = _within_reach(close, squares)
    if shared := [each for each in measured or clause if each.radius is None]:
        threshold = max((each.threshold for each in shared if each.threshold), default=None)
        if threshold and threshold > 1:
            raise UserError("without a radius, a threshold is a share of a site's neighbours; give one of at most 1")
        relations.append(Relation(neighbour_weights(close), threshold))
    return Neighbourhood(nearest, close, relations)


def neighbour_weights(table: NeighbourTable) -> sparse.csr_array:
    """Return a sparse matrix of weights that sum to 1 over each site's neighbours."""
    counts = (table >= 0).sum(axis=1)
    weights = np.repeat(1 / np.maximum(counts, 1).astype(np.float32), counts)
    starts = np.append(0, counts.cumsum()).astype(np.int32)
    return sparse.csr_array((weights, table[table >= 0], starts), shape=(len(table), len(table)))


def restrict_to_sites(table: NeighbourTable, rows: Indices, count: int) -> NeighbourTable:
    """Return the table of these sites alone, numbered from 0, with at most `count` neighbours each."""
    numbers = np.full(len(table) + 1, -1, np.int32)
    numbers[rows] = np.arange(len(rows))
    return compact_rows(numbers[table[rows]], count)


def compact_rows(table: NeighbourTable, count: int) -> NeighbourTable:
    """Move each row's -1 entries to its end, and keep the first `count` columns."""
    return np.take_along_axis(table, np.argsort(table < 0, axis=1, kind="stable")[:, :count], 1)


def nearest_points(points: NDArray[np.floating], count: int) -> tuple[Reals, Indices]:
    """Return the distances to each point's nearest, itself among them, and their rows."""
    from scipy.spatial import KDTree  # Clustering by shape needs no tree, and importing it takes longer than that does.

    distances, found = KDTree(points).query(points, count)
    return distances, found


def _narrow_points(clause: Sequence[Criterion]) -> Reals | None:
    """Return the sites as points if a k-d tree would be quicker than comparing all pairs, or else None."""
    parts = []
    for each in clause:
        measure = each.measure
        if not isinstance(measure, Euclidean) or isinstance(measure, DTW) or each.radius or not measure.known.all():
            return None
        parts.append(measure.points)
    return np.hstack(parts) if sum(part.shape[1] for part in parts) <= NARROW else None


def _random_peers(clause: Sequence[Criterion], count: int, rng: np.random.Generator) -> NeighbourTable:
    """All the sites of a category share one random sample of it. With a sample each, no seed would grow."""
    codes = np.column_stack([each.measure.codes for each in clause if isinstance(each.measure, Category)])
    table = np.full((len(codes), count), -1, np.int32)
    known = rng.permutation(np.flatnonzero(np.isfinite(codes).all(axis=1)))
    groups = np.unique(codes[known], axis=0, return_inverse=True)[1].ravel()
    for members in np.split(known[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1]):
        sample = members[: count + 1]
        peers = compact_rows(np.where(sample == members[:, None], -1, sample).astype(np.int32), count)
        table[members, : peers.shape[1]] = peers
    return table


def _search(
    clause: Sequence[Criterion], count: int, progress: Progress
) -> tuple[NeighbourTable, Reals, list[Relation]]:
    if (points := _narrow_points(clause)) is not None:
        return *_search_tree(points, count), []
    usable = np.any([each.measure.known for each in clause if isinstance(each.measure, Euclidean)], axis=0)
    for each in clause:
        usable &= each.measure.known | (each.radius is None)
    sites, unusable = len(usable), np.flatnonzero(~usable)
    shortlist = _shortlist_length(clause, sites, count)
    nearest, squares = np.full((sites, count), -1, np.int32), np.full((sites, count), np.inf, np.float32)
    weights: dict[str, list[sparse.csr_array]] = {each.name: [] for each in clause if each.radius}
    for rows in np.array_split(np.arange(sites), 1 + sites**2 // BLOCK_CELLS):
        progress("Finding neighbours", rows[0] / sites)
        parts = [_to_all(each, rows, shortlist is not None) for each in clause]
        for part in parts:
            part[np.arange(len(rows)), rows] = part[:, unusable] = part[~usable[rows]] = np.inf
        others = np.broadcast_to(np.arange(sites), parts[0].shape)
        if shortlist is not None:
            rough = sum(parts[1:], parts[0])
            others = np.argpartition(rough, shortlist, axis=1)[:, :shortlist]
            barred = np.isinf(np.take_along_axis(rough, others, 1))
            parts = [np.where(barred, np.inf, each.measure.between(rows, others)) for each in clause]
        total = sum(parts[1:], parts[0])
        for name, block in _radius_weights(clause, parts, total).items():
            weights[name].append(_to_sparse(block, others, sites))
        if sum(block.nnz for blocks in weights.values() for block in blocks) > _MAX_WEIGHTS:
            raise UserError(f"more than the limit of {_MAX_WEIGHTS:,} pairs lie within the radius; make it smaller")
        best = np.argpartition(total, count - 1, axis=1)[:, :count]
        best = np.take_along_axis(best, np.argsort(np.take_along_axis(total, best, 1), axis=1), 1)
        squares[rows], nearest[rows] = np.take_along_axis(total, best, 1), np.take_along_axis(others, best, 1)
    nearest[np.isinf(squares)] = -1
    by_radius = (each for each in clause if each.radius)
    return nearest, squares, [Relation(sparse.vstack(weights[each.name], "csr"), each.threshold) for each in by_radius]


def _search_tree(points: Reals, count: int) -> tuple[NeighbourTable, Reals]:
    distances, found = nearest_points(points, count + 1)
    # Among identical sites, a site need not be first in its own list, or in it at all.
    others = np.argsort(found == np.arange(len(points))[:, None], axis=1, kind="stable")[:, :count]
    return np.take_along_axis(found, others, 1).astype(np.int32), np.take_along_axis(distances, others, 1) ** 2


def _to_all(criterion: Criterion, rows: Indices, roughly: bool) -> Reals:
    measure = criterion.measure
    return measure.euclidean_bound(rows) if roughly and isinstance(measure, DTW) else measure.to_all(rows)


def _shortlist_length(clause: Sequence[Criterion], sites: int, count: int) -> int | None:
    """Return how many candidates to warp for each site, or None if every pair can be compared exactly."""
    cells = sites * sum(each.measure.cells_per_pair for each in clause if isinstance(each.measure, DTW))
    length = max(int(_WARPED_CELLS / max(cells, 1)), 4 * count)
    if cells * min(length, sites) > _MAX_WARPED_CELLS:
        raise UserError("warping series this long would take hours; use a coarser series or a narrower --band")
    return length if length < sites - 1 else None


def _radius_weights(clause: Sequence[Criterion], parts: list[Reals], total: Reals) -> dict[str, Reals]:
    """Return max(0, 1 - distance / radius), after Lévy et al. (2022). Set `total` to infinity beyond any radius."""
    weights = {
        each.name: np.where(np.isinf(total), 0, np.maximum(1 - each.measure.distances(part) / each.radius, 0))
        for each, part in zip(clause, parts, strict=True)
        if each.radius and isinstance(each.measure, Euclidean)
    }
    for block in weights.values():
        total[block == 0] = np.inf
    return weights


def _to_sparse(block: Reals, others: Indices, sites: int) -> sparse.csr_array:
    rows, places = np.nonzero(block)
    places_given = rows.astype(np.int32), others[rows, places].astype(np.int32)
    return sparse.csr_array((block[rows, places].astype(np.float32), places_given), shape=(len(block), sites))


def _reduce_hubness(candidates: NeighbourTable, squares: Reals, count: int) -> tuple[NeighbourTable, Reals]:
    """Ranks each candidate by how much nearer it is than its own neighbours are.

    Among noisy series the few smoothest are nearest to all the rest, and so draw them into one cluster.
    """
    usual = np.where(candidates[:, :count] >= 0, squares[:, :count], 0).mean(axis=1)
    order = np.argsort(squares - usual[candidates], axis=1)[:, :count]
    return np.take_along_axis(candidates, order, 1), np.take_along_axis(squares, order, 1)


def _within_reach(nearest: NeighbourTable, squares: Reals) -> NeighbourTable:
    """Every site has nearest neighbours, however far off. Dropping the distant ones leaves an outlier with none."""
    reach = np.max(squares, axis=1, where=nearest >= 0, initial=0)
    allowed = _REACH * np.maximum(reach, np.median(reach)) + _ROUNDING
    return compact_rows(np.where(squares <= allowed[nearest], nearest, -1), nearest.shape[1])
