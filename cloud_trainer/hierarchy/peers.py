"""Each site's energy against that of its true peers: sites of the same kind and of a like size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cloud_trainer.hierarchy import quantities
from cloud_trainer.hierarchy.criteria import Criterion, column_as_points
from cloud_trainer.hierarchy.distances import Indices
from cloud_trainer.hierarchy.load_series import USE
from cloud_trainer.hierarchy.neighbours import nearest_points
from cloud_trainer.hierarchy.options import DEFAULT_PRICE, HierarchyOptions
from cloud_trainer.hierarchy.portfolio import Portfolio
from cloud_trainer.hierarchy.quantities import UnknownUseError, YearlyUse
from cloud_trainer.readers.findings import listed
from edge_agent.analysis.segments.density import Floats
from wattsift_proto.runtime.errors import UserError

PEERS, LEAST_PEERS = 20, 5
SIZE_RATIO = 4
"""A peer has at most this many times a site's floor area, and at least that fraction of it."""

_CANDIDATES = 3 * PEERS
_PEERS_NAMED = 5


@dataclass
class PeerBenchmark:
    portfolio: Portfolio
    options: HierarchyOptions
    use: YearlyUse | None
    area: str | None
    kinds: list[str]  # columns in which peers are the same
    sizes: list[str]  # columns in which they are near
    obstacle: str | None  # why no site can be compared

    @property
    def price(self) -> float:
        return self.options.price or DEFAULT_PRICE

    @cached_property
    def table(self) -> pl.DataFrame | None:
        """The table that is saved as `excess.csv`, with the greatest excess first; None if there is an obstacle."""
        if self.obstacle or self.use is None:
            return None
        kwh, columns = self.use.kwh, self.portfolio.columns
        area = columns[self.area].values if self.area else np.ones(len(kwh))
        notes = self._reasons_not_to_compare(kwh, area)
        peers = self._find_peers(np.flatnonzero(notes == ""), kwh, area)
        counts = (peers >= 0).sum(axis=1)
        notes[(notes == "") & (counts < LEAST_PEERS)] = f"under {LEAST_PEERS} peers" + (
            " of a like size" if self.area else ""
        )
        compared, usual, high = notes == "", np.full(len(kwh), np.nan), np.full(len(kwh), np.nan)
        theirs = np.sort(np.append(kwh / np.where(area > 0, area, np.nan), np.nan)[peers[compared]], axis=1)
        usual[compared], high[compared] = (_quantile(theirs, counts[compared], share) for share in (0.5, 0.75))
        ids = pl.Series([*self.portfolio.ids, None])
        named = [ids.gather(np.where(compared & (each >= 0), each, len(kwh))) for each in peers.T[:_PEERS_NAMED]]
        table = pl.DataFrame(
            {
                "id": self.portfolio.ids,
                "yearly_kwh": kwh,
                "peer_kwh": usual * area,
                "ratio": kwh / (usual * area),
                "excess_kwh": (excess := kwh - usual * area),
                "excess_cost": excess * self.price,
                "stands_out": kwh > high * area * (1 + 1e-9),
                "peers": np.where(compared, counts, 0),
                "nearest_peers": pl.select(pl.concat_str(named, separator="; ", ignore_nulls=True)).to_series(),
                "note": pl.Series(notes.tolist(), dtype=pl.String),
            },
            nan_to_null=True,
        )
        table = table.with_columns(pl.col("nearest_peers", "note").replace("", None))
        return table.sort("excess_kwh", descending=True, nulls_last=True, maintain_order=True)

    @property
    def standouts(self) -> pl.DataFrame | None:
        """The sites that use more than three quarters of their peers, with the greatest excess first."""
        return None if self.table is None else self.table.filter("stands_out")

    def notes(self) -> list[str]:
        """Return what a reader must know before acting on the comparison."""
        notes = list(self.portfolio.use_notes) if self.use and self.use.column == USE else []
        others = [name for name in self.portfolio.columns if _is_usable_category(self.portfolio, name)]
        if self.obstacle:
            notes.insert(0, f"Waste is not ranked, because {self.obstacle}")
        elif not self.sizes:
            notes.append("Peers are not alike in size, so a site that uses more may simply be larger.")
        elif not self.kinds and others and not self.options.peers:
            notes.append(
                f"Peers are alike only in size. If one of {listed(others)} tells kinds apart, add it to --peers."
            )
        return notes

    def _reasons_not_to_compare(self, kwh: Floats, area: Floats) -> np.ndarray:
        notes = np.full(len(kwh), "", object)
        for name in self.kinds:
            column = self.portfolio.columns[name]
            for code, level in enumerate(column.levels or ()):
                if quantities.is_catch_all(level) and not quantities.is_heating(name):
                    notes[column.values == code] = f"{level} is not one kind of site"
        notes[~(kwh > 0)] = "no use is recorded"
        for name in self.kinds + self.sizes:
            notes[np.isnan(self.portfolio.columns[name].values)] = f"{name} is unknown"
        notes[area <= 0] = f"{self.area} is not above 0"
        for row, fault in self.portfolio.faults.items():
            notes[row] = fault
        return notes

    def _find_peers(self, rows: Indices, kwh: Floats, area: Floats) -> Indices:
        """Return each site's peers among these rows, the nearest first, with -1 for none."""
        columns, peers = self.portfolio.columns, np.full((len(area), PEERS), -1)
        points = np.hstack([np.empty((len(area), 0)), *(column_as_points(columns[name]) for name in self.sizes)])
        codes = np.column_stack([np.zeros(len(rows)), *(columns[name].values[rows] for name in self.kinds)])
        groups = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        # Among sites of the same size the tree takes the first, and a table is often in order of use.
        order = np.lexsort((np.random.default_rng(self.options.seed).random(len(rows)), groups))
        for members in np.split(rows[order], np.bincount(groups).cumsum()[:-1]):
            if len(members) <= LEAST_PEERS:
                continue
            if self.sizes:
                found = members[nearest_points(points[members], min(_CANDIDATES, len(members)))[1]]
            else:  # None is nearer than another, so an even sample stands for them all, from the median outwards.
                count = min(PEERS, len(members))
                sample = members[kwh[members].argsort()][(2 * np.arange(count) + 1) * len(members) // (2 * count)]
                found = np.tile(sample[np.abs(np.arange(count) - count // 2).argsort()], (len(members), 1))
            ratios = area[found] / area[members, None]
            unfit = (found == members[:, None]) | (np.maximum(ratios, 1 / ratios) > SIZE_RATIO)
            best = np.argsort(unfit, axis=1, kind="stable")[:, :PEERS]
            peers[members, : best.shape[1]] = np.take_along_axis(np.where(unfit, -1, found), best, 1)
        return peers


def compare_with_peers(
    portfolio: Portfolio, use_column: str | None, criteria: Sequence[Criterion], options: HierarchyOptions
) -> PeerBenchmark:
    """Choose what makes sites peers, counting any criteria that the user chose. Raises UserError for a wrong flag."""
    area, use, obstacle = quantities.find_area(portfolio, options), None, None
    try:
        use = quantities.yearly_use(portfolio, use_column, area, options.use_unit)
    except UnknownUseError as error:
        obstacle = str(error)
    if options.peers:
        names = [portfolio.find(name) for name in options.peers]
        if wrong := [name for name in names if name not in portfolio.columns or (use and name == use.column)]:
            raise UserError(f"--peers names {wrong[0]!r}; it takes columns that say what a site is, not what it uses")
    else:
        chosen = [name for each in criteria if not each.series for name in each.sources]
        names = [name for name in chosen if not quantities.is_energy(name) and name != use_column]
        names += _usual_peers(portfolio, use, area)
    names = list(dict.fromkeys([*names, *filter(None, [area])]))
    coded = {each.sources[0] for each in criteria if each.distance == "category"}
    kinds = [name for name in names if portfolio.columns[name].levels is not None or name in coded]
    sizes = [name for name in names if name not in kinds]
    if not obstacle and not (area or any(map(quantities.is_size, sizes)) or options.peers):
        obstacle = (
            "the sites' sizes are unknown, and one that uses more may simply be larger. Give a floor area and a type "
            "for each with --attributes, or name such columns with --area and --peers."
        )
    return PeerBenchmark(portfolio, options, use, area, kinds, sizes, obstacle)


def _usual_peers(portfolio: Portfolio, use: YearlyUse | None, area: str | None) -> list[str]:
    """Return the kind of site that says most about use, its heating, and its sizes other than area."""
    categories = [name for name in portfolio.columns if _is_usable_category(portfolio, name)]
    kinds = list(filter(quantities.is_kind, categories))
    if use and len(kinds) > 1:
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(use.kwh / (portfolio.columns[area].values if area else 1))
        kinds = [min(kinds, key=lambda name: _variance_within(logs, portfolio.columns[name].values))]
    sizes = [
        name
        for name, column in portfolio.columns.items()
        if quantities.is_size(name) and column.levels is None and np.isfinite(column.values).mean() > 0.5
    ]
    return [*kinds[:1], *list(filter(quantities.is_heating, categories))[:1], *sizes]


def _is_usable_category(portfolio: Portfolio, name: str) -> bool:
    column = portfolio.columns[name]
    return len(column.levels or ()) > 1 and np.isfinite(column.values).mean() > 0.5


def _variance_within(values: Floats, codes: Floats) -> float:
    known = np.isfinite(values)
    values, groups = values[known], np.unique(codes[known], return_inverse=True)[1]
    means = np.bincount(groups, values) / np.bincount(groups)
    return float(((values - means[groups]) ** 2).sum() / max(len(values) - len(means), 1))


def _quantile(ordered: Floats, counts: Indices, share: float) -> Floats:
    """Return a quantile of the first `counts` values of each sorted row."""
    places, rows = share * (counts - 1), np.arange(len(counts))
    low, high = ordered[rows, np.floor(places).astype(int)], ordered[rows, np.ceil(places).astype(int)]
    return np.asarray(low + (high - low) * (places % 1))
