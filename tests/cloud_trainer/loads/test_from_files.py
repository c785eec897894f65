import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import wattsift
from cloud_trainer.loads import from_files
from cloud_trainer.loads.kinds import LOADS
from cloud_trainer.simulation.interval_homes import Town, readings_table
from edge_agent.analysis.threads import thread_count
from harness.reports import checked_report

TOWN = Town(1_706_745_600, 70)
ZONE = "Europe/London"


@pytest.fixture
def readings(tmp_path):
    homes = [TOWN.home(number, [load]) for number, load in enumerate(LOADS)]
    short = readings_table([TOWN.home(9, [])]).head(100).with_columns(meter_id=pl.lit("=short"))
    pl.concat([readings_table(homes), short]).write_parquet(tmp_path / "readings.parquet")
    return tmp_path / "readings.parquet"


def test_the_command_writes_owners_months_and_a_report(wattsift_cli, readings, tmp_path):
    said = wattsift_cli("loads", readings, "--timezone", ZONE, "--out", tmp_path / "out").stdout
    assert "Electric heating: 1 of 4" in said
    assert "Give them with --weather" in said
    assert "1 left out, for under 14 days" in said
    households, months = (pl.read_csv(tmp_path / "out" / name) for name in ("households.csv", "months.csv"))
    assert households["id"][0] == "'=short"
    assert households["heating_probability", "heating_kwh"].row(0) == (None, None)
    for number, load in enumerate(LOADS):
        assert households.filter(pl.col(f"{load}_probability") >= 0.5)["id"].to_list() == [f"meter-{number:06}"]
        assert months[f"{load}_kwh"].sum() == pytest.approx(households[f"{load}_kwh"].sum(), abs=0.01)
    assert months["month"].unique().sort().to_list() == ["2024-02", "2024-03", "2024-04"]
    assert json.loads((tmp_path / "out/summary.json").read_text())["loads"]["solar"]["owners"] == 1
    assert "tested by simulation" in checked_report(tmp_path / "out")


def test_weather_reaches_homes_by_a_column_of_their_attributes(readings, tmp_path):
    TOWN.weather().with_columns(region=7).write_csv(weather := tmp_path / "weather.csv")
    regions = pl.DataFrame({"id": ["meter-000000", "meter-000001"], "region": [7, 8]})
    found = wattsift.find_loads(readings, timezone=ZONE, weather=weather, attributes=regions)
    assert found.households.filter("has_weather")["id"].to_list() == ["meter-000000"]
    assert "3 households" in found.notes[-1]
    with pytest.raises(wattsift.UserError, match="none of it is for these meters"):
        wattsift.find_loads(readings, timezone=ZONE, weather=weather, attributes=regions.with_columns(region=9))


def test_other_processes_find_the_same_loads(readings, tmp_path, monkeypatch):
    TOWN.weather().write_csv(weather := tmp_path / "weather.csv")
    here = wattsift.find_loads(readings, timezone=ZONE, weather=weather)
    monkeypatch.setattr(from_files, "_LEAST_SHARED_INTERVALS", 0)
    monkeypatch.setattr(from_files, "thread_count", lambda: 2)
    shared = wattsift.find_loads(readings, timezone=ZONE, weather=weather)
    assert shared.households["has_weather"].sum() == len(LOADS)
    assert_frame_equal(shared.households, here.households)
    assert_frame_equal(shared.months, here.months)


def test_a_worker_that_is_killed_is_reported(readings, monkeypatch):
    monkeypatch.setattr(from_files, "_LEAST_SHARED_INTERVALS", 0)
    monkeypatch.setattr(from_files, "thread_count", lambda: 2)
    monkeypatch.setattr(from_files, "find_household_loads", lambda *_: signal.raise_signal(signal.SIGKILL))
    with pytest.raises(wattsift.UserError, match="lack of memory"):
        wattsift.find_loads(readings, timezone=ZONE)


@pytest.mark.skipif(thread_count() < 2, reason="one core starts no workers")
def test_workers_import_nothing_from_the_folder_of_the_readings(tmp_path):
    readings_table([TOWN.home(number, []) for number in range(32)]).write_parquet(tmp_path / "readings.parquet")
    (tmp_path / "random.py").write_text("raise SystemExit('this is not the standard library')")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    command = [
        Path(sys.executable).with_name("wattsift"),
        "loads",
        "readings.parquet",
        "--timezone",
        ZONE,
        "--out",
        "out",
    ]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert "Electric heating: 0 of 32" in ran.stdout, ran.stderr


def test_daily_readings_are_refused(tmp_path):
    readings_table([Town(1_706_745_600, 70, 86_400).home(0, [])]).write_csv(tmp_path / "daily.csv")
    with pytest.raises(wattsift.UserError, match="daily readings"):
        wattsift.find_loads(tmp_path / "daily.csv", timezone="UTC")
