import json
import sqlite3

import numpy as np
import pytest

from edge_agent.clock import BOOT_WAIT_S, SystemClock
from edge_agent.status import format_time
from edge_agent.storage import pending_readings
from harness.gateway import METERS, NOW, Gateway, cloud_table

DAY = 86_400
UNSTAMPED = '[[meters]]\nformat = "custom"\ntopic = "meters/+"\npower = "w"\nimport_energy = "kwh"\n'


def run(gateway, seconds, watts=1000):
    for _ in range(seconds // 30):
        gateway.publish("meters/home", {"w": watts})
        gateway.wait(30)


def power_cut(gateway, seconds, error_s):
    gateway.kill()
    gateway.clock.true_time += seconds
    gateway.clock.reboot()
    gateway.clock.error_s, gateway.clock.synchronised = error_s, False
    gateway.start()


def set_by_ntp(gateway):
    gateway.clock.error_s, gateway.clock.synchronised = 0, True
    gateway.step()


def energy_by_start(gateway):
    return {row["start"]: pytest.approx(row["import_kwh"], abs=1e-6) for row in gateway.results()}


def cloud_energy(gateway):
    rows = gateway.collector.intervals.items()
    return {start: pytest.approx(row["import_wh"], abs=0.01) for (_, start), row in rows if row["import_wh"]}


def with_register(gateway, seconds, step_s=300):
    """A meter without stamps that draws 1 kW from NOW on."""
    for _ in range(seconds // step_s):
        gateway.publish("meters/home", {"w": 1000, "kwh": 100 + (gateway.clock.true_time - NOW) / 3_600})
        gateway.wait(step_s, every_s=step_s)


def assert_all_is_in_its_place(gateway):
    """Once the meter of `with_register` has stopped, each interval has its quarter of a kWh."""
    with_register(gateway, 300)
    until = gateway.clock.true_time - 300
    gateway.wait(10_800, every_s=600)
    starts = range(NOW, until, 900)
    expected = {start: min(until - start, 900) / 3.6 for start in starts}
    assert energy_by_start(gateway) == {format_time(start): wh / 1000 for start, wh in expected.items()}
    if gateway.config.cloud:
        assert cloud_energy(gateway) == expected
        assert gateway.status()["outbox"] == 0
    assert (gateway.status()["faults"], gateway.status()["dropped"]) == ([], 0)


def test_readings_taken_under_a_slow_clock_are_dated_once_it_is_set(tmp_path):
    with Gateway(tmp_path, UNSTAMPED) as gateway:
        run(gateway, 900)
        gateway.wait(60)
        power_cut(gateway, 2_640, error_s=-2_820)
        run(gateway, 900, watts=2000)  # long after the clock has caught up with the time at which it stopped
        assert "clock went back" in gateway.status()["faults"][0]
        gateway.stop()
        gateway.start()
        assert (gateway.status()["undated"], gateway.status()["readings"]) == (30, 30)

        set_by_ntp(gateway)
        gateway.fall_silent()
        assert energy_by_start(gateway) == {format_time(NOW): 0.25, format_time(NOW + 3600): 0.5}
        assert (gateway.status()["undated"], gateway.status()["readings"], gateway.status()["faults"]) == (0, 60, [])


def test_a_clock_years_out_is_named_and_blocks_nothing(tmp_path):
    with Gateway(tmp_path, UNSTAMPED + cloud_table()) as gateway:
        gateway.collector.down = True
        run(gateway, 900)
        gateway.fall_silent()
        power_cut(gateway, 9_300, error_s=-26 * 365 * 86_400)
        gateway.collector.down = False
        run(gateway, 900, watts=2000)
        assert "clock says 2000" in gateway.collector.health.faults[0]
        assert (gateway.collector.batches, gateway.status()["undated"] > 0) == ([], True)

        gateway.wait(86_400, every_s=1_800)
        assert "days behind" in gateway.collector.health.faults[0]
        assert gateway.collector.total_wh() == pytest.approx(750)

        set_by_ntp(gateway)
        gateway.wait(7_200, every_s=600)
        assert energy_by_start(gateway) == {format_time(NOW): 0.25, format_time(NOW + 12_600): 0.5}
        assert cloud_energy(gateway) == {NOW: 250, NOW + 12_600: 500}


@pytest.mark.parametrize("register", [False, True])
@pytest.mark.parametrize("has_ntp", [False, True])
def test_a_boot_that_never_learnt_the_time_loses_no_energy(tmp_path, register, has_ntp):
    with Gateway(tmp_path, UNSTAMPED) as gateway:
        gateway.publish("meters/home", {"kwh": 100} if register else {"w": 0})
        gateway.wait(60)
        power_cut(gateway, 1_800, error_s=-7_200)
        for step in range(20):
            gateway.publish("meters/home", {"w": 3_000} | ({"kwh": 100.5 + step / 40} if register else {}))
            gateway.wait(30)
        power_cut(gateway, 1_800, error_s=-7_200)
        if has_ntp:
            set_by_ntp(gateway)
        gateway.wait(7_200, every_s=600)
        assert gateway.total_kwh() == pytest.approx(0.975 if register else 0.5, abs=1e-5)


def test_a_plausible_clock_with_no_ntp_is_believed_after_a_wait(tmp_path):
    with Gateway(tmp_path, UNSTAMPED) as gateway:
        run(gateway, 90)
        power_cut(gateway, 100, error_s=0)
        run(gateway, 300)
        assert "not been synchronised" in gateway.status()["faults"][0]
        gateway.wait(BOOT_WAIT_S)
        assert (gateway.status()["undated"], gateway.status()["faults"]) == (0, [])


def test_a_stamp_in_the_future_closes_nothing(tmp_path):
    def results(folder, stamp):
        with Gateway(folder) as gateway:
            gateway.stream("home", NOW + np.arange(0, 600, 10), power_w=600)
            gateway.publish("meters/home", {"time": stamp, "power_w": 600})
            gateway.stream("home", NOW + np.arange(600, 3_600, 10), power_w=600)
            gateway.fall_silent()
            return [(row["import_kwh"], row["revision"]) for row in gateway.results()]

    found = results(tmp_path / "future", NOW + 30 * 86_400)
    assert found == results(tmp_path / "right", NOW + 590)
    assert [kwh for kwh, _ in found] == [0.15] * 4


def test_a_clock_that_leaps_decades_ahead_is_not_believed(tmp_path):
    with Gateway(tmp_path, UNSTAMPED) as gateway:
        gateway.clock.synchronised = False
        run(gateway, 900)
        gateway.clock.error_s = 20 * 365 * 86_400
        run(gateway, 900)
        set_by_ntp(gateway)
        run(gateway, 900)
        gateway.fall_silent()
        assert energy_by_start(gateway) == {format_time(NOW + 900 * index): 0.25 for index in range(3)}


@pytest.mark.parametrize("synchronised", [False, True])
@pytest.mark.parametrize("error_s", [3_600, 30 * DAY, 365 * DAY, -3_600, -30 * DAY])
def test_half_an_hour_with_a_wrong_clock_changes_nothing(tmp_path, error_s, synchronised):
    with Gateway(tmp_path, UNSTAMPED + cloud_table()) as gateway:
        with_register(gateway, 3_600)
        gateway.clock.error_s, gateway.clock.synchronised = error_s, synchronised
        with_register(gateway, 1_800)
        assert "time that the agent has kept" in gateway.status()["faults"][0]
        set_by_ntp(gateway)
        with_register(gateway, 3_600)
        assert_all_is_in_its_place(gateway)
        assert {row["revision"] for row in gateway.collector.intervals.values()} == {0}


@pytest.mark.slow
@pytest.mark.parametrize("cloud", ["", cloud_table()], ids=["alone", "with a cloud"])
@pytest.mark.parametrize("error_s", [10_800, 3 * DAY, 3 * 365 * DAY])
def test_a_wrong_time_that_was_believed_is_undone_when_the_right_one_returns(tmp_path, error_s, cloud):
    with Gateway(tmp_path, UNSTAMPED + cloud) as gateway:
        with_register(gateway, 3_600)
        gateway.clock.error_s = error_s
        with_register(gateway, 4 * 3_600)
        assert max(energy_by_start(gateway)) > format_time(NOW + error_s)
        set_by_ntp(gateway)
        with_register(gateway, 5 * 3_600)
        assert_all_is_in_its_place(gateway)


@pytest.mark.slow
def test_a_wrong_time_that_outlasted_the_readings_is_undone_too(tmp_path):
    with Gateway(tmp_path, UNSTAMPED + "[storage]\nkeep_readings_days = 2") as gateway:
        with_register(gateway, 3_600, 900)
        gateway.clock.error_s = 20 * DAY
        with_register(gateway, 5 * DAY, 1_800)
        set_by_ntp(gateway)
        with_register(gateway, DAY + 7_200, 1_800)
        gateway.wait(10_800, every_s=900)
        used_kwh = (6 * DAY + 9_000) / 3_600
        assert gateway.total_kwh() == pytest.approx(used_kwh, abs=1e-3)
        assert max(energy_by_start(gateway)) < format_time(gateway.clock.true_time)


@pytest.mark.slow
def test_moved_results_replace_wrong_ones_that_only_the_cloud_still_holds(tmp_path):
    storage = "[storage]\nkeep_readings_days = 2\nkeep_results_days = 2\n"
    with Gateway(tmp_path, UNSTAMPED + storage + cloud_table(more="sync_every_s = 21600")) as gateway:
        with_register(gateway, 3_600, 1_800)
        gateway.clock.error_s = 6 * DAY
        with_register(gateway, 4 * DAY, 7_200)
        set_by_ntp(gateway)
        with_register(gateway, DAY + 14_400, 7_200)
        gateway.wait(DAY // 2, every_s=7_200)
        in_the_cloud = {format_time(start): wh for start, wh in cloud_energy(gateway).items()}
        assert all(in_the_cloud[row["start"]] == 1_000 * row["import_kwh"] for row in gateway.results())


def test_readings_that_only_the_log_holds_show_that_the_clock_went_back(tmp_path, monkeypatch):
    def is_full(*_):
        raise sqlite3.ProgrammingError("the database cannot be written")

    with Gateway(tmp_path, UNSTAMPED) as gateway:
        with_register(gateway, 900)
        with monkeypatch.context() as patch:
            patch.setattr(pending_readings, "append", is_full)
            with_register(gateway, 7_200)
        power_cut(gateway, 900, error_s=-3_600)
        with_register(gateway, 1_800)
        set_by_ntp(gateway)
        assert_all_is_in_its_place(gateway)


@pytest.mark.slow
def test_two_leaps_that_were_believed_one_after_the_other_are_both_undone(tmp_path):
    with Gateway(tmp_path, UNSTAMPED) as gateway:
        with_register(gateway, 3_600, 900)
        gateway.wait(8 * DAY, every_s=DAY)
        for error_s in (2 * DAY, 5 * DAY, 0):
            gateway.clock.error_s = error_s
            with_register(gateway, DAY + 7_200, 3_600)
        gateway.wait(10_800, every_s=1_800)
        assert gateway.status()["faults"] == []
        assert max(energy_by_start(gateway)) < format_time(gateway.clock.true_time)


def test_a_meter_that_fell_silent_under_a_fast_clock_is_moved_back_too(tmp_path):
    with Gateway(tmp_path, UNSTAMPED) as gateway:
        gateway.wait(60)
        gateway.clock.error_s = 10_800
        gateway.wait(7_140, every_s=600)
        with_register(gateway, 3_900)
        gateway.wait(4 * 3_600, every_s=3_600)
        set_by_ntp(gateway)
        gateway.wait(10 * 3_600, every_s=3_600)
        assert energy_by_start(gateway) == {format_time(NOW + 7_200 + 900 * each): 0.25 for each in range(4)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["home", "house"])
def test_what_an_earlier_configuration_booked_under_a_wrong_time_is_moved_too(tmp_path, name):
    with Gateway(tmp_path, UNSTAMPED) as gateway:
        with_register(gateway, 3_600)
        gateway.clock.error_s = 3 * DAY
        with_register(gateway, 3 * 3_600)
        gateway.reconfigure(f'{UNSTAMPED}[[households]]\nname = "{name}"\ngrid = "home"\nsolar = "roof"\n')
        with_register(gateway, 3_600)
        set_by_ntp(gateway)
        with_register(gateway, 5 * 3_600)
        gateway.wait(10_800, every_s=1_800)
        assert gateway.total_kwh() == pytest.approx(10 - 1 / 12, abs=1e-3)
        assert max(energy_by_start(gateway)) < format_time(NOW + 10 * 3_600)


def test_a_meter_with_right_stamps_counts_once_across_a_change_of_name_under_a_wrong_time(tmp_path):
    def stamped(hours):
        times = gateway.clock.true_time + 900 * np.arange(1, 4 * hours + 1)
        gateway.stream("home", times, every_s=900, import_kwh=100 + (times - NOW) / 3_600)

    with Gateway(tmp_path) as gateway:
        stamped(1)
        gateway.clock.error_s = 3 * DAY
        stamped(4)
        gateway.reconfigure(f'{METERS}[[households]]\nname = "house"\ngrid = "home"\n')
        set_by_ntp(gateway)
        stamped(6)
        gateway.wait(10_800, every_s=1_800)
        assert gateway.total_kwh() == pytest.approx(10.75, abs=1e-3)


def test_only_what_the_cloud_can_have_taken_is_replaced_by_a_zero(tmp_path):
    with Gateway(tmp_path, UNSTAMPED + cloud_table()) as gateway:
        with_register(gateway, 3_600)
        gateway.collector.down, gateway.clock.error_s = True, DAY
        with_register(gateway, 3 * 3_600)
        gateway.reconfigure(UNSTAMPED + cloud_table())
        set_by_ntp(gateway)
        with_register(gateway, 4 * 3_600)
        gateway.collector.down = False
        gateway.wait(3_600, every_s=600)
        assert max(start for _, start in gateway.collector.intervals) < gateway.clock.true_time


def test_a_slow_clock_that_was_believed_is_made_good_when_ntp_comes(tmp_path):
    with Gateway(tmp_path, UNSTAMPED + cloud_table()) as gateway:
        with_register(gateway, 3_600)
        power_cut(gateway, 3 * DAY, error_s=-3 * DAY + 60)
        with_register(gateway, 3 * 3_600)
        set_by_ntp(gateway)
        with_register(gateway, 3_600)
        assert_all_is_in_its_place(gateway)


def test_a_plug_that_changed_households_under_a_slow_clock_is_moved_once(tmp_path):
    def homes(with_plug, without):
        blocks = (f'[[households]]\nname = "{name}"\ngrid = "{name}"\n' for name in (without, with_plug))
        return UNSTAMPED + "".join(blocks) + 'plugs = { tv = "plug" }\n'

    def run_all(seconds):
        for _ in range(seconds // 60):
            for meter, watts in (("north", 1000), ("south", 1000), ("plug", 400)):
                gateway.publish(f"meters/{meter}", {"w": watts})
            gateway.wait(60)

    with Gateway(tmp_path, homes("north", "south")) as gateway:
        run_all(900)
        power_cut(gateway, 3 * DAY, error_s=-3 * DAY + 60)
        run_all(3_600)
        gateway.reconfigure(homes("south", "north"))
        run_all(3_600)
        set_by_ntp(gateway)
        run_all(900)
        gateway.fall_silent()
        last_hour = [row["tv_kwh"] for row in gateway.results() if row["meter"] == "south"][-4:]
        assert last_hour == pytest.approx([0.1] * 4, abs=0.01)
        assert gateway.database.scalar("select max(last) from readings") < gateway.clock.true_time


@pytest.mark.slow
@pytest.mark.parametrize("reboots", [False, True])
def test_a_clock_that_is_years_ahead_deletes_no_history(tmp_path, reboots):
    with Gateway(tmp_path) as gateway:
        gateway.stream("home", NOW + np.arange(0, 3 * DAY, 900), every_s=DAY, power_w=1000)
        gateway.fall_silent()
        for _ in range(2):
            gateway.stop()
            gateway.clock.error_s = 3 * 365 * DAY
            if reboots:
                gateway.clock.reboot()
            gateway.start()
            for _ in range(3):
                gateway.publish("meters/other", {"power_w": 0})
                gateway.wait(3_600, every_s=1_200)
        set_by_ntp(gateway)
        gateway.wait(DAY, every_s=3_600)
        assert gateway.total_kwh() == pytest.approx(72)
        assert gateway.database.scalar("select min(first) from readings where meter = 'home'") == NOW


def test_readings_that_an_older_agent_left_in_the_future_are_discarded_and_counted(tmp_path):
    with Gateway(tmp_path, UNSTAMPED + cloud_table()) as gateway:
        with_register(gateway, 3_600)
        gateway.stop()
        mark = json.dumps({"time": NOW + 3_600, "boot_id": gateway.clock.boot_id})
        gateway.clock.error_s, gateway.clock.boot_id = 3 * DAY, "another"
        with_register(gateway.start(), 1_800)
        gateway.database.set_meta("clock", mark)
        gateway.kill()
        gateway.clock.error_s = 0
        with_register(gateway.start(), 3_600)
        assert_all_is_in_its_place(gateway)
        assert gateway.status()["rejected"] == {"clock_wrong": 6}


@pytest.mark.parametrize(("state", "expected"), [(0, True), (1, True), (5, False), (-1, False)])
def test_the_system_clock_is_synchronised_unless_the_kernel_says_otherwise(state, expected):
    clock = SystemClock()
    clock._adjtimex = lambda _: state
    assert clock.is_synchronised() is expected
