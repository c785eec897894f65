"""Trains a segment model from a file, or from profiles in memory."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from cloud_trainer.cluster import LOCAL, Cluster
from cloud_trainer.loads.from_files import load_search
from cloud_trainer.loads.kinds import LoadProfile
from cloud_trainer.mixture.estimator import SegmentMixture
from cloud_trainer.mixture.families import AUTO
from cloud_trainer.mixture.transforms import fit_power
from cloud_trainer.progress import Progress, in_background, silent
from cloud_trainer.readers.options import DEFAULTS, ReadOptions, Source
from cloud_trainer.readers.profiles import read_profiles, site_time
from cloud_trainer.readers.tables import InMemory, Sites, read_attributes, read_sites
from cloud_trainer.reports.output import output_folder
from cloud_trainer.segmentation.assessment import SegmentResults, assess, importance
from cloud_trainer.segmentation.descriptions import describe_segments, match_segments
from cloud_trainer.segmentation.load_mix import sample_of
from cloud_trainer.segmentation.options import DEFAULT_OPTIONS, STABLE_FROM, USUAL_PEAK, SegmentOptions
from cloud_trainer.segmentation.population import Population, population_from_profiles, population_from_table
from cloud_trainer.segmentation.scoring import (
    SegmentModel,
    score_profiles,
    score_rows,
    segment_model,
    table_rows,
    with_attributes,
)
from cloud_trainer.segmentation.window import Window
from edge_agent.analysis import profile
from edge_agent.analysis.local_time import DAY_S
from edge_agent.analysis.segments.density import BoundedBlock, Density, EllipticalBlock, Encoding, Floats, Indices
from edge_agent.analysis.segments.encoder import Encoder
from edge_agent.analysis.segments.evaluator import Evaluator
from edge_agent.analysis.segments.features import Attributes
from edge_agent.analysis.segments.scorer import REGIONS, Scores, SegmentScorer
from wattsift_proto.contract.model_file import build_model
from wattsift_proto.contract.segment_model import ATYPICAL_SHARE, Feature, Segment, SegmentSpec
from wattsift_proto.runtime.errors import UserError

_USUAL_REGIONS = 4
_ROWS_PER_REGION = 10
_FITTED_ROWS = 10_000
_FARTHEST = 3  # deviations; beyond this a few odd households would get a region to themselves


class SegmentTraining(SegmentResults):
    def save(self, folder: str | Path) -> None:
        """Write everything that `wattsift train segments` writes."""
        from cloud_trainer.segmentation.report import write_results

        with output_folder(Path(folder)) as draft:
            write_results(self, draft)


def train_segments(
    source: Sites,
    options: SegmentOptions = DEFAULT_OPTIONS,
    reading: ReadOptions = DEFAULTS,
    *,
    table: bool = False,
    attributes: Sites | None = None,
    timezone: str | None = None,
    labels: str | None = None,
    weather: Source | None = None,
    southern: bool | None = None,
    previous: SegmentModel | str | Path | None = None,
    progress: Progress = silent,
    cluster: Cluster = LOCAL,
    **choices: Any,
) -> SegmentTraining:
    """Train a segment model on a file of readings or, with `table`, of one row per site. Raises UserError.

    An array or a data frame is such a table. `labels` names a column of known classes to compare the segments with.
    Segments that persist from the `previous` model keep their ids and names. Further keywords are fields of
    SegmentOptions, such as `features` and `segments`.
    """
    options, reading = replace(options, **choices), replace(reading, timezone=timezone or reading.timezone)
    previous = None if previous is None else segment_model(previous)
    _peak_window(options, previous)  # A mistake in it shows now, and not after a long read.
    if table or isinstance(source, InMemory):
        ids, sites = read_sites(source, reading)
        population = population_from_table(ids, with_attributes(sites, ids, attributes, reading), options, labels)
        return _train(population, options, previous, progress, cluster)
    found = read_profiles(source, reading, southern=southern, cluster=cluster, progress=_sub_progress(progress, 0, 0.3))
    given = None if attributes is None else read_attributes(attributes, reading, found.ids)
    net_metered = list(compress(found.ids, found.net_metered))
    population = population_from_profiles(found.ids, found.states, options, given, net_metered, labels)
    population.notes += found.findings.sentences()
    del found  # The population holds a copy of the profiles if it left any out.
    progress = _sub_progress(progress, 0.3, 1)
    if not options.loads or population.step_s >= DAY_S:
        return _train(population, options, previous, progress, cluster)
    search = load_search(source, reading, site_time(reading, southern), sample_of(population.ids), weather, cluster)
    if cluster is not LOCAL:  # A thread that waits for a cluster could not be interrupted.
        return _train(population, options, previous, progress, cluster, lambda: search(silent))
    # Both threads would otherwise set and restore BLAS's limit, and might leave it set.
    with threadpool_limits(1, "blas"), in_background(search) as loads:
        return _train(population, options, previous, progress, cluster, loads)


def train_on_profiles(
    ids: Sequence[str],
    profiles: profile.Profiles,
    options: SegmentOptions = DEFAULT_OPTIONS,
    *,
    attributes: Sequence[Attributes] | None = None,
    net_metered: Collection[str] = (),
    loads: Mapping[str, LoadProfile] | None = None,
    labels: str | None = None,
    previous: SegmentModel | None = None,
    progress: Progress = silent,
    cluster: Cluster = LOCAL,
) -> SegmentTraining:
    population = population_from_profiles(ids, profiles, options, attributes, net_metered, labels)
    return _train(population, options, previous, progress, cluster, lambda: loads or {})


def region_count(households: int, most: int) -> int:
    """Return how many regions to make. A continuum has no true number: few enough to name, and none of a handful."""
    return min(_USUAL_REGIONS, households // _ROWS_PER_REGION, most)


def fit_regions(rows: Floats, seed: int, *, columns: Indices, count: int) -> Density:
    """Run k-means on the unskewed, standardised columns, and return it as a mixture with the largest region first.

    With equal weights and one spherical covariance the likeliest component is the nearest centre, and scoring can
    marginalise a missing feature as it does for any other model.
    """
    rows, width = np.random.default_rng(seed).permutation(rows)[:_FITTED_ROWS], len(columns)
    encoding = Encoding(
        number_columns=columns,
        point_masses=np.full(width, np.nan),
        powers=np.array([fit_power(values) for values in rows.T[columns]]),
        shear=np.zeros((width, width)),
        category_columns=np.empty(0, np.int64),
        levels=np.empty((0, 1)),
    )
    numbers = np.ma.masked_invalid(Encoder(encoding, rows.shape[1]).encode(rows)[0])
    centre, spread = numbers.mean(axis=0).filled(0), numbers.std(axis=0).filled(0) + 1e-9
    points = ((numbers - centre) / spread).filled(0).clip(-_FARTHEST, _FARTHEST)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):  # about repeated rows
        found = KMeans(count, n_init=10, random_state=seed).fit(points)
    order = np.argsort(-np.bincount(found.labels_, minlength=count), kind="stable")
    covariance = np.diag(spread**2) * max(found.inertia_ / points.size, 1e-6)
    means, gaussian = centre + spread * found.cluster_centers_[order], np.full(1, np.inf)
    block = EllipticalBlock(np.arange(width), means, np.tile(covariance, (count, 1, 1)), gaussian)
    weights = np.full(count, 1 / count)
    return Density(weights, np.arange(count), encoding, BoundedBlock.empty(count), block, np.empty((0, 1, count)))


def _peak_window(options: SegmentOptions, previous: SegmentModel | None) -> Window:
    return Window.parse(options.peak or (previous.spec.peak_hours if previous else None) or USUAL_PEAK)


def _sub_progress(progress: Progress, start: float, end: float) -> Progress:
    return lambda doing, share: progress(doing, start + share * (end - start))


def _train(
    population: Population,
    options: SegmentOptions,
    previous: SegmentModel | None,
    progress: Progress,
    cluster: Cluster,
    loads: Callable[[], Mapping[str, LoadProfile]] = dict,
) -> SegmentTraining:
    rows, window = population.rows, _peak_window(options, previous)
    earlier = None if previous is None else _earlier_scores(previous, population)
    mixture, regions = _fit(population, options, _sub_progress(progress, 0, 0.7), cluster)
    progress("Checking the segments", 0.7)
    probabilities, log_density = mixture.evaluate(rows)
    arrays, refit, saliency = mixture.density_.to_arrays(), mixture.refit_density, mixture.saliency_
    if regions:
        refit = partial(fit_regions, columns=population.numeric, count=regions)
        division = refit(rows, options.seed)
        probabilities = Evaluator(division, rows.shape[1])(rows)[0]
        arrays |= division.to_arrays(REGIONS)
        saliency = np.isin(np.arange(rows.shape[1]), population.numeric).astype(float)
    segment_of, count = probabilities.argmax(axis=1), probabilities.shape[1]
    assessment = assess(mixture, population, probabilities, refit, options)
    progress("Finding the big loads", 0.8)
    population.loads = loads()
    progress("Describing the segments", 0.95)
    inherited: dict[int, Segment] = {}
    if previous is not None and earlier is not None:
        links = match_segments(earlier, segment_of, count)
        inherited = {new: previous.spec.segments[old] for new, old in links.items()}
    first_new_id = previous.spec.next_id if previous else 1
    segments, peak = describe_segments(population, segment_of, count, inherited, first_new_id, window)
    features = _features(mixture, population, probabilities, saliency)
    # This estimates what each household's log density would be if nothing were missing.
    levelled = log_density + np.isnan(rows) @ [feature.usual_log_density for feature in features]
    spec = SegmentSpec(
        representation=population.representation,
        step_s=population.step_s,
        family=mixture.family_,
        features=features,
        projected_columns=population.projected_columns,
        segments=segments,
        distinct=regions is None,
        next_id=first_new_id + len(segments) - len(inherited),
        households=len(rows),
        peak=peak,
        peak_hours=None if population.profiles is None else window.hours,
        mean_log_density=log_density.mean(),
        atypical_below=np.quantile(levelled, ATYPICAL_SHARE),
        stability=assessment.stability,
        notes=_fit_notes(mixture, regions, assessment.stability, options, population.noun) + population.notes,
    )
    projection = population.projection.to_arrays() if population.projection else {}
    model = build_model(spec, arrays | projection)
    if population.profiles is None or population.net_metered is None:
        households = score_rows(model, population.ids, rows, cluster)
    else:
        households = score_profiles(
            model, population.ids, population.profiles, population.attributes, population.net_metered, cluster
        )
    return SegmentTraining(model, households, population, mixture, assessment)


def _fit(
    population: Population, options: SegmentOptions, progress: Progress, cluster: Cluster
) -> tuple[SegmentMixture, int | None]:
    """The mixture and, if its components will not serve as segments, the number of regions to use instead."""
    rows, of_readings = population.rows, population.profiles is not None

    def fitted(segments: int | None) -> SegmentMixture:
        return SegmentMixture(
            options.family,
            segments,
            max_segments=options.max_segments,
            background=options.background,
            curves=options.features == "curve",
            categorical=population.categorical,
            random_state=options.seed,
        ).fit(rows, progress=progress, cluster=cluster)

    mixture = fitted(options.segments)
    if options.segments == 1 or not len(population.numeric):
        return mixture, None
    if options.segments is None:
        count = region_count(len(rows), options.max_segments)
        return mixture, count if of_readings and mixture.n_segments_ == 1 < count else None
    # Components that the data do not support end up empty, or nested within one another.
    if len(np.unique(mixture.predict(rows))) < options.segments or (
        of_readings and options.family == AUTO and fitted(1).message_length_ < mixture.message_length_
    ):
        return fitted(None), options.segments
    return mixture, None


def _earlier_scores(previous: SegmentModel, population: Population) -> Scores:
    scorer = SegmentScorer(previous)
    if population.table is not None:
        rows = table_rows(previous, population.table, "--previous")
    elif population.profiles is not None and previous.spec.representation != "table":
        rows = scorer.features(population.profiles, population.attributes)
    else:
        raise UserError("--previous was trained on a table, so it cannot say where these readings belonged")
    return scorer.score_features(rows)


def _features(
    mixture: SegmentMixture, population: Population, probabilities: Floats, saliencies: Floats
) -> list[Feature]:
    rows, features = population.rows, []
    sample_size = int(np.clip(200_000 / rows.shape[1] ** 2, 8, 500))
    for index, (name, column) in enumerate(population.columns.items()):
        known = np.flatnonzero(np.isfinite(column.values))
        sample = rows[known[:: 1 + len(known) // sample_size]]
        without = np.where(np.arange(rows.shape[1]) == index, np.nan, sample)
        saliency = saliencies[index]
        features.append(
            Feature(
                name=name,
                attribute=column.attribute,
                levels=column.levels,
                saliency=saliency,
                importance=importance(column.values, probabilities, category=bool(column.levels)) if saliency else 0,
                usual_log_density=mixture.score(sample) - mixture.score(without),
            )
        )
    return features


def _fit_notes(
    mixture: SegmentMixture, regions: int | None, stability: float | None, options: SegmentOptions, noun: str
) -> list[str]:
    notes, groups = [], mixture.n_segments_
    if regions:
        found = "no distinct segments" if groups == 1 else f"{groups} distinct segments"
        notes.append(
            f"The data show {found}, so these {regions} are regions of a continuum: the {noun} in each are alike, but "
            "the borders could lie elsewhere. --segments K sets their number."
        )
    elif groups == 1 and options.segments is None:
        notes.append(
            f"The data show no distinct segments: one group describes these {noun} best. --segments K divides them "
            "all the same."
        )
    elif stability is not None and stability < STABLE_FROM:
        notes.append(
            f"These segments are not stable: refits on half of the {noun} agree only {stability:.2f} "
            "(adjusted Rand index). Read them as regions of a continuum rather than as distinct kinds."
        )
    if options.segments is None and mixture.n_segments_ >= options.max_segments > 1:
        notes.append("The number of segments reached its ceiling, which --max-segments raises.")
    if not mixture.converged_:
        notes.append("EM stopped at its limit of iterations before it had converged.")
    return notes
