"""Meters that report only changes, and meters that fall silent."""

import json

import numpy as np
import pytest

from harness.gateway import METERS, NOW, Gateway, cloud_table

SHELLY = '[[meters]]\nformat = "shelly_gen2"\ntopic = "plug/#"\n'
ON_CHANGE = METERS + "hold_s = 3600\n"


def shelly(gateway, watts):
    status = {"ts": gateway.clock.wall(), "pm1:0": {"id": 0, "apower": watts}}
    gateway.publish("plug/events/rpc", {"src": "plug", "method": "NotifyStatus", "params": status})


@pytest.mark.parametrize("meters", [METERS, ON_CHANGE], ids=["pace unknown", "on change"])
def test_a_kettle_after_a_silent_night_is_three_minutes_of_kettle(tmp_path, meters):
    with Gateway(tmp_path, meters) as gateway:
        gateway.stream("home", NOW + np.array([0, 36_000, 36_180]), every_s=900, power_w=[0, 1000, 0])
        gateway.wait(7_200, every_s=300)
        assert gateway.total_kwh() == pytest.approx(0.05)


def test_a_steady_load_counts_and_its_intervals_close_by_the_timer(tmp_path):
    with Gateway(tmp_path, SHELLY) as gateway:
        gateway.publish("plug/online", "true", retain=True)
        shelly(gateway, 33.5)
        gateway.wait(3_600 + 1_100)
        closed = [row for row in gateway.results() if row["closed"] == "true"]
        assert [(row["import_kwh"], row["coverage_s"]) for row in closed] == [(0.0335 / 4, 900)] * 4


def test_hours_without_an_update_are_neither_a_gap_nor_an_alert_while_the_device_is_online(tmp_path):
    with Gateway(tmp_path, SHELLY + cloud_table()) as gateway:
        gateway.publish("plug/online", "true", retain=True)
        shelly(gateway, 250)
        gateway.wait(6 * 3_600, every_s=300)
        shelly(gateway, 0)
        gateway.wait(7_200, every_s=300)
        assert gateway.collector.total_wh() == pytest.approx(1_500)
        # The one revision is the final estimate of appliances.
        assert {row["revision"] for row in gateway.collector.intervals.values()} <= {0, 1}
        assert (gateway.collector.alerts, gateway.status()["readings"]) == ([], 2)


def test_the_last_power_ends_when_the_device_goes(tmp_path):
    with Gateway(tmp_path, SHELLY) as gateway:
        gateway.publish("plug/online", "true", retain=True)
        shelly(gateway, 900)
        gateway.wait(1_200)
        gateway.publish("plug/online", "false", retain=True)
        gateway.wait(6 * 3_600, every_s=300)
        assert [(row["import_kwh"], row["coverage_s"]) for row in gateway.results()] == [(0.225, 900), (0.075, 300)]


def test_the_last_power_of_a_device_that_cannot_say_goodbye_expires(tmp_path):
    with Gateway(tmp_path, ON_CHANGE) as gateway:
        gateway.publish("meters/home", {"power_w": 900})
        gateway.wait(6 * 3_600, every_s=300)
        assert gateway.total_kwh() == pytest.approx(0.9)
        assert gateway.status()["open_intervals"] == 0


def test_a_held_power_does_not_fill_the_time_that_the_agent_was_away(tmp_path):
    with Gateway(tmp_path, SHELLY + "hold_s = 900\n") as gateway:
        gateway.publish("plug/online", "true", retain=True)
        shelly(gateway, 1000)
        gateway.stop()
        gateway.wait(36_000)
        gateway.start().fall_silent()
        assert gateway.total_kwh() == pytest.approx(0.25)


def test_nothing_closes_by_the_timer_while_the_broker_is_away(tmp_path):
    with Gateway(tmp_path) as gateway:
        gateway.stream("home", NOW + np.arange(0, 450, 10), power_w=400)
        gateway.site.up = False
        gateway.stream("home", NOW + np.arange(450, 7_200, 10), power_w=400)
        assert {row["closed"] for row in gateway.results()} == {"false"}
        gateway.site.up = True
        gateway.fall_silent()
        assert [row["import_kwh"] for row in gateway.results()] == [0.1] * 8
        assert all(row["revision"] <= 1 for row in gateway.results())  # by the final estimate of appliances


def test_a_silent_meter_is_announced_at_once_on_both_brokers_and_so_is_its_return(tmp_path):
    with Gateway(tmp_path, METERS + cloud_table()) as gateway:
        gateway.stream("home", NOW + np.arange(0, 300, 10), power_w=400)
        gateway.wait(1_000)
        assert [(alert.kind, alert.active) for alert in gateway.collector.alerts] == [("meter_silent", True)]
        gateway.stop()
        gateway.start().wait(300)
        assert len(gateway.collector.alerts) == 1
        gateway.publish("meters/home", {"power_w": 400})
        gateway.wait(60)
        assert [alert.active for alert in gateway.collector.alerts] == [True, False]
        local = [json.loads(each.payload)["active"] for each in gateway.site.published if "/alert/" in each.topic]
        assert local == [True, False]


@pytest.mark.parametrize(("last_w", "coverage_s"), [(10, 900), (800, 0)], ids=["night", "outage"])
def test_an_inverter_that_falls_silent_is_a_gap_only_if_it_was_generating(tmp_path, last_w, coverage_s):
    household = '[[households]]\nname = "home"\ngrid = "grid"\nsolar = "panels"\n'
    with Gateway(tmp_path, METERS + household + cloud_table()) as gateway:
        gateway.replay("panels", NOW - np.arange(0, 600, 60), power_w=last_w)
        gateway.stream("grid", NOW + np.arange(0, 3 * 3_600, 30), every_s=300, power_w=400)
        row = gateway.results()[6]
        assert (row["consumption_kwh"], row["coverage_s"], bool(row["model"])) == (0.1, coverage_s, coverage_s > 0)
        assert gateway.collector.alerts == []


def test_a_slow_meter_whose_clock_is_ahead_is_dated_by_arrival_and_loses_nothing(tmp_path):
    with Gateway(tmp_path) as gateway:
        for _ in range(6):
            gateway.publish("meters/home", {"time": gateway.clock.true_time + 400, "power_w": 1_000})
            gateway.wait(600, every_s=600)
        gateway.fall_silent()
        assert (gateway.total_kwh(), gateway.status()["rejected"]) == (pytest.approx(1, abs=1e-5), {})


@pytest.mark.slow
def test_an_inverter_that_does_not_wake_is_a_gap_from_soon_after_its_last_dawn(tmp_path):
    household = '[[households]]\nname = "home"\ngrid = "grid"\nsolar = "panels"\n'
    with Gateway(tmp_path, METERS + household) as gateway:
        day = np.arange(-14 * 3_600, 1, 10)
        gateway.replay("panels", NOW + day, power_w=np.where(day < -600, 900, 10))
        gateway.stream("grid", NOW + np.arange(0, 14 * 3_600, 300), every_s=1_800, power_w=400)
        assert [gateway.results()[4 * hour]["coverage_s"] for hour in (1, 10, 12)] == [900, 900, 0]
