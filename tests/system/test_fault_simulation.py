import ast
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.fault_simulation import checks, model, search
from benchmarks.fault_simulation.model import TrueMeter, disagreements
from benchmarks.fault_simulation.schedule import DAY_S, HOUR_S, YEAR_S, Dialect, Fault, Kind, Meter, draw
from benchmarks.fault_simulation.search import open_world
from edge_agent.analysis import intervals
from harness.needs import ROOT

# In 121 the households change while a fast clock makes a register's rise look years long.
# In 488 the move changes a meter's pace, and so how long its last power before a handover would have stood.
# In 3644 a power cut follows a correction of the clock, and would bring misdated readings back from the log.
SEEDS = (*range(58), 121, 488, 3644)
EDGES = np.arange(0.0, 7_201, 900)


@pytest.fixture(scope="module")
def world():
    with open_world() as world:
        yield world


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_doubled_or_in_the_future(world, seed):
    outcome = world.play(draw(seed))
    assert not outcome.problems, str(outcome)


def test_results_that_are_moved_back_add_to_those_of_a_meter_whose_readings_have_expired(world):
    meters = tuple(
        Meter(f"north-{number}", "north", dialect, has_power=True, has_register=True)
        for number, dialect in enumerate((Dialect.STAMPED, Dialect.UNSTAMPED))
    )
    faults = (
        Fault(Kind.CLOCK_BY_NTP, 4, 2.01, 3, amount=30 * DAY_S),
        Fault(Kind.DAYS_PASS, 4, 675, amount=11),
        Fault(Kind.TOGGLE_LIST, 7, 20),
    )
    outcome = world.play(replace(draw(427), meters=meters, faults=faults))
    assert not outcome.problems, str(outcome)


@pytest.mark.parametrize("change", [Kind.UNLIST, Kind.RENAME, Kind.REPLACE_AND_RENAME, Kind.TOGGLE_LIST])
@pytest.mark.parametrize(
    ("power_cut", "changed_at", "clock"),
    [
        (Fault(Kind.POWER_CUT, 4, 2.01, 8), 16, Fault(Kind.CLOCK_BY_NTP, 5, 2.01, 13, amount=3 * YEAR_S)),
        (Fault(Kind.POWER_CUT, 4, 2.01, 2, amount=20), 22, Fault(Kind.CLOCK_BY_NTP, 24, 2.01, 4, amount=3 * YEAR_S)),
    ],
    ids=["one correction", "two corrections"],
)
def test_a_rise_across_a_leap_goes_once_to_the_household_that_then_had_the_meter(
    world, monkeypatch, change, power_cut, changed_at, clock
):
    meters = (
        Meter("north-0", "north", Dialect.UNSTAMPED, has_power=True, has_register=True),
        Meter("south-0", "south", Dialect.TASMOTA, has_power=True, has_register=True),
        Meter("south-1", "south", Dialect.TASMOTA, has_power=True, has_register=True, is_solar=True),
    )
    schedule = replace(draw(427), pace_s=300, ticks=56, meters=meters, is_listed=True, has_cloud=True)
    faults, totals = (power_cut, Fault(change, changed_at, 20, 60, "south-0")), []

    def add_up(simulation, export, ledger):
        rows = [row for (name, _), row in export.items() if name == "south"]
        totals.append(np.sum([(row.coverage_s, row.import_wh, row.export_wh, row.consumption_wh) for row in rows], 0))
        return checks.problems(simulation, export, ledger)

    monkeypatch.setattr(search, "problems", add_up)
    for each in (faults, (*faults, clock)):
        outcome = world.play(replace(schedule, faults=each))
        assert not outcome.problems, str(outcome)
    (true_coverage_s, *true_wh), (coverage_s, *found_wh) = totals
    assert found_wh == pytest.approx(true_wh, abs=0.1)
    assert coverage_s <= true_coverage_s


def test_the_step_after_a_rejected_one_is_restored_to_a_household_that_has_given_up_the_meter(world):
    meter = Meter("south-0", "south", Dialect.STAMPED, has_power=False, has_register=True)
    faults = (
        Fault(Kind.POWER_CUT, 5, 2.01, 2, amount=3),
        Fault(Kind.CLOCK_BY_NTP, 5, 2.01, 3, amount=-30 * DAY_S),
        Fault(Kind.DAYS_PASS, 5, 675, amount=6),
        Fault(Kind.TOGGLE_LIST, 8, 20, 1),
    )
    outcome = world.play(replace(draw(603), meters=(meter,), faults=faults))
    assert not outcome.problems, str(outcome)


def test_power_is_not_counted_twice_when_a_handover_moves_back(world):
    faults = (
        Fault(Kind.POWER_CUT, 4, 2.01, 1),
        Fault(Kind.CLOCK_BY_NTP, 5, 2.01, 3, amount=HOUR_S),
        Fault(Kind.TOGGLE_LIST, 5, 20),
    )
    outcome = world.play(replace(draw(599), faults=faults))
    assert not outcome.problems, str(outcome)


def test_those_schedules_hold_every_kind_of_fault():
    assert {fault.kind for seed in SEEDS for fault in draw(seed).faults} == set(Kind)


@pytest.mark.slow
def test_a_seed_replays_exactly_in_another_process(world):
    seed = max(SEEDS, key=lambda seed: draw(seed).has_cloud * len({fault.kind for fault in draw(seed).faults}))
    script = f"from benchmarks.fault_simulation.search import play_all; print(next(play_all([{seed}])).digest)"
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": str(ROOT)}
    other = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert other.stdout.strip() == world.play(draw(seed)).digest != world.play(draw(seed + 1)).digest


@pytest.mark.parametrize(("error_wh", "verdict"), [(-0.1, "lost"), (0.1, "too much")])
def test_a_tenth_of_a_watt_hour_fails_a_schedule_which_then_shrinks(world, monkeypatch, error_wh, verdict):
    def miscounted(*arguments, real=intervals.energies):
        energies = real(*arguments)
        return energies._replace(import_wh=np.maximum(energies.import_wh + error_wh, 0))

    monkeypatch.setattr(intervals, "energies", miscounted)
    failure = world.play(replace(draw(1), faults=(Fault(Kind.KILL, 5, 20),)))
    assert failure.problems[0].startswith(verdict)
    assert "tick 5 + 20 s, for 0 ticks: kill" in str(failure)
    assert str(failure).endswith("--seed 1")
    assert world.shrink(failure).schedule.faults == ()


def test_the_model_imports_nothing_of_the_product():
    nodes = list(ast.walk(ast.parse(Path(model.__file__).read_text())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in imported} <= {"numpy", *sys.stdlib_module_names}


@pytest.mark.parametrize(
    ("has_register", "found_wh", "is_right"),
    [
        # A register knows the total of the silence, though not its shape.
        (True, [300, 300, 300, 300, 300, 300, 300, 200], True),
        (True, [300, 300, 300, 100, 700, 100, 300, 200], True),
        (True, [300, 300, 300, 300, 299, 300, 300, 200], False),
        (True, [299, 300, 300, 300, 301, 300, 300, 200], False),
        # Power stands for one step, and the rest of the silence is lost.
        (False, [300, 300, 300, 100, 0, 0, 300, 300], True),
        (False, [300, 300, 300, 0, 0, 0, 300, 300], False),
        (False, [300, 300, 300, 300, 0, 0, 300, 300], False),
    ],
)
def test_the_model_allows_only_what_cannot_be_known(has_register, found_wh, is_right):
    meter = TrueMeter(np.arange(0.0, 7_200, 300), np.full(24, 1_200.0), has_power=True, has_register=has_register)
    meter.certain = {*range(10), *range(18, 24)}
    assert (not disagreements(meter.bounds(1, EDGES), EDGES, np.array(found_wh, float), 0.004)) == is_right
