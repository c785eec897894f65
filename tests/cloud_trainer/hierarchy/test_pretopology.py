import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cloud_trainer.hierarchy.clustering import thresholds_for
from cloud_trainer.hierarchy.criteria import parse_rule, rule_text
from cloud_trainer.hierarchy.distances import DTW, Euclidean, Pearson
from cloud_trainer.hierarchy.neighbours import Relation
from cloud_trainer.hierarchy.pretopology import Space, choose_seeds, elementary_subsets, quasi_hierarchy, unpack_sets
from harness import pretopology as literal
from wattsift_proto.runtime.errors import UserError

seeds = st.integers(0, 2**32)


def random_space(seed, threshold=0.5):
    """The same space twice, fast and literal, and some sets in it."""
    rng = np.random.default_rng(seed)
    sites = int(rng.integers(2, 80))
    fast, slow = [], []
    for relations in rng.integers(1, 3, rng.integers(1, 4)):
        matrices = (
            rng.integers(1, 9, (relations, sites, sites)) / 8 * (rng.random((relations, sites, sites)) < 3 / sites)
        )
        own = [rng.choice([None, 0.25, 1.0]) for _ in matrices]
        fast.append([Relation(sparse.csr_array(matrix), t) for matrix, t in zip(matrices, own, strict=True)])
        rows = [[{int(y): row[y] for y in np.flatnonzero(row)} for row in matrix] for matrix in matrices]
        slow.append([(weights, t or threshold) for weights, t in zip(rows, own, strict=True)])
    sets = rng.random((6, sites)) < 0.1
    sets[np.arange(6), rng.integers(sites, size=6)] = True
    return Space(fast), slow, sets


def as_sets(rows):
    return [frozenset(np.flatnonzero(row).tolist()) for row in rows]


@given(seeds)
def test_the_pseudoclosure_keeps_the_empty_set_only_adds_and_is_isotone(seed):
    space, _, sets = random_space(seed)
    grown = space.pseudoclosure(sets, 0.5)
    assert not space.pseudoclosure(np.zeros_like(sets), 0.5).any()
    assert (grown >= sets).all()
    assert (space.pseudoclosure(sets | sets[::-1], 0.5) >= grown).all()


@given(seeds)
def test_closures_and_their_intersections_are_closed(seed):
    space, _, sets = random_space(seed)
    closures = space.closure(sets, 0.5)
    for closed in (closures, closures & closures[::-1]):
        assert (space.pseudoclosure(closed, 0.5) == closed).all()


def test_sets_that_are_many_enough_to_share_among_threads_close_as_they_do_alone():
    space, _, sets = random_space(1)
    many = np.tile(sets, (5_001, 1))
    np.testing.assert_array_equal(space.steps(many, 0.5), np.tile(space.steps(sets, 0.5), (5_001, 1)))


@given(seeds)
def test_one_pass_gives_the_closure_at_every_threshold(seed):
    space, _, sets = random_space(seed)
    stages = space.stages(sets, thresholds_for(150))
    for stage, threshold in enumerate(thresholds_for(150)):
        assert ((stages <= stage) == space.closure(sets, threshold)).all()


@given(seeds, st.sampled_from([0.25, 0.5, 0.9]))
def test_the_fast_code_agrees_with_the_literal_one(seed, link):
    space, clauses, sets = random_space(seed)
    assert as_sets(space.pseudoclosure(sets, 0.5)) == [literal.pseudoclosure(each, clauses) for each in as_sets(sets)]
    subsets, expected = elementary_subsets(space, sets, 0.5), literal.elementary_subsets(as_sets(sets), clauses)
    assert set(as_sets(unpack_sets(subsets, space.sites))) == expected
    quasi = quasi_hierarchy(subsets, link)
    kept = as_sets(unpack_sets(quasi.sets, space.sites))
    links = {each: {kept[g] for g in np.flatnonzero(row)} for each, row in zip(kept, quasi.links, strict=True)}
    assert links == literal.quasi_hierarchy(expected, link)


@given(seeds, st.integers(0, 12))
def test_distances_are_the_textbook_ones(seed, band):
    values = np.random.default_rng(seed).normal(50, 3, (40, 10))
    expected = {
        Euclidean(values): np.linalg.norm(values - values[0], axis=1),
        Pearson(values): 1 - np.corrcoef(values)[0],
        DTW(values, band): [literal.warped_distance(values[0].tolist(), row, band) for row in values.tolist()],
    }
    first = np.array([0])
    for measure, distances in expected.items():
        for squares in (measure.to_all(first), measure.between(first, np.arange(40)[None])):
            assert measure.distances(squares)[0, 1:] == pytest.approx(distances[1:], rel=1e-3, abs=1e-4)


def test_a_random_seed_is_a_walk_that_never_returns():
    ring = ((np.arange(50)[:, None] + [1, -1, 2, 3]) % 50).astype(np.int32)
    nearest, walked = (choose_seeds([ring], how, np.random.default_rng(0)) for how in ("nearest", "random"))
    assert set(as_sets(nearest)) == {frozenset([site, *row]) for site, row in enumerate(ring.tolist())}
    assert (walked.sum(axis=1) == 5).all()
    assert set(as_sets(walked)) - set(as_sets(nearest))


@pytest.mark.parametrize(
    ("rule", "normal"),
    [
        ("(day_shape and floor_area) or heating", "(day_shape and floor_area) or heating"),
        ("a AND (b or c)", "(a and b) or (a and c)"),
        ("a or b and a", "a"),
        ("floor area and 'size (m2)'", "floor area and size (m2)"),
    ],
)
def test_a_rule_is_multiplied_out(rule, normal):
    assert rule_text(parse_rule(rule)) == normal


@pytest.mark.parametrize(
    "rule", ["", "a and", "(a or b", "a) or b", "(" * 900 + "a", " and ".join(f"(a{n} or b{n})" for n in range(20))]
)
def test_a_broken_or_huge_rule_is_refused(rule):
    with pytest.raises(UserError, match="--rule"):
        parse_rule(rule)
