"""Faults that people met when collecting meter data."""

import logging

import pytest

from edge_agent.analysis.registers import POWER_LOST, RegisterRule
from harness.meters import NOW, Site, at, counted_kwh, p1_telegram


def test_a_register_that_reads_zero_once_uses_nothing():
    assert counted_kwh([86, 0, 86]) == counted_kwh([86, 0, 86], every_s=86_400) == 0


def test_a_restart_keeps_the_baseline():
    before = RegisterRule()
    assert len(before.advance([0], [8000])[0]) == 0
    imports, _ = RegisterRule(state=before.state()).advance([600], [8000.1])
    assert imports.tolist() == [[0, 600, pytest.approx(0.1)]]


@pytest.mark.parametrize("every_s", [1, 60, 3600])
def test_two_wrong_low_values_use_nothing(every_s):
    assert counted_kwh([478, 7.4, 1.1, 478], every_s) == counted_kwh([478, 1.1, 7.4, 478], every_s) == 0


@pytest.mark.parametrize("every_s", [2, 86_400])
def test_a_leap_that_falls_back_uses_nothing(every_s):
    assert counted_kwh([50, 600, 50], every_s) == 0


def test_a_counter_that_really_restarts_is_followed():
    assert counted_kwh([412, 0, 0.1, 0.2, 0.3]) == 0.3


def test_a_total_that_runs_backwards_during_export_is_net_energy():
    site = Site("tasmota")
    for step, (total, power) in enumerate([(10, -800), (9.8, -800), (9.6, 400), (9.7, 400)]):
        site.send("tele/a/SENSOR", {"ENERGY": {"Total": total, "Power": power}}, 900 * step)
    assert site.energy() == (0.1, 0.4)


@pytest.mark.parametrize("stamps_too", [False, True])
def test_a_repeated_hour_is_dropped_and_its_energy_shared(stamps_too):
    site = Site("amsleser")
    for received, hour, kwh in ((0, 0, 100), (1, 0, 100), (2, 2, 108)):
        clock = NOW + 3600 * hour
        message = {"t": clock, "data": {"tPI": kwh}} if stamps_too else {"data": {"tPI": kwh, "rtc": clock}}
        site.send("ams", message, 3600 * received)
    imports, _ = RegisterRule().advance([row[1] - NOW for row in site.rows], [row[3] for row in site.rows])
    assert imports.tolist() == [[0, 7200, 8]]


def glow(kilowatts, kwh):
    return {"electricitymeter": {"power": {"value": kilowatts}, "energy": {"import": {"cumulative": kwh}}}}


def test_an_error_code_ends_the_previous_power():
    site, topic = Site("glow", max_kw=100_000), "glow/A/SENSOR/electricitymeter"
    site.send(topic, glow(2, 50))
    assert site.send(topic, glow(-8388.608, 50), 6) == [("A", 6, POWER_LOST, 50, None)]


@pytest.mark.parametrize("marker", ["FFFFFFFFFFFF", 0xFFFFFFFFFFFF / 1000, 0xFFFFFFFF / 1000])
def test_an_all_ones_register_is_discarded(marker):
    site = Site("glow")
    for step, kwh in enumerate([50, marker, 50.01]):
        site.send("glow/A/SENSOR/electricitymeter", glow(0.3, kwh), 60 * step)
    assert site.energy() == (0.01, 0)
    assert site.decoder.rejected == {"bad_register": 1}


def test_missing_values_give_no_reading_and_little_logging(caplog):
    site = Site("esphome", power="power", power_unit="W")
    with caplog.at_level(logging.INFO):
        for second in range(900):
            assert site.send("node/sensor/power/state", ("nan", "None", "oops")[second % 3], second) == []
    assert site.decoder.rejected == {"bad_power": 300}
    assert len(caplog.records) == 2


def test_a_shelly_total_is_watt_hours():
    assert Site("shelly_gen1").send("shellies/shellyem-1/emeter/0/total", "744000")[0][3] == 744


@pytest.mark.parametrize(("unit", "faults"), [(None, 1), ("kW", 0)])
def test_kilowatts_taken_for_watts_are_noticed(unit, faults):
    site = Site("zigbee2mqtt", power_unit=unit)
    for minute in range(6):
        site.send("z/a", {"power": 0.45, "energy": 100 + 0.0075 * minute}, 60 * minute)
    assert sum('power_unit = "kW"' in fault for fault in site.decoder.faults()) == faults


def test_a_declared_unit_can_be_overridden():
    site = Site("esphome", energy_unit="kWh")
    site.send("homeassistant/sensor/n/energy/config", {"stat_t": "n/sensor/energy/state", "unit_of_meas": "Wh"})
    assert site.send("n/sensor/energy/state", "1520") == [("n", 0, None, 1520, None)]


def test_a_clock_in_1970_gives_way_to_the_time_of_receipt():
    message = {"Time": "1970-01-01T10:27:15", "ENERGY": {"Power": 5, "Today": 99}}
    assert Site("tasmota").send("tele/a/SENSOR", message) == [("a", 0, 5, None, None)]


@pytest.mark.parametrize("zone", ["America/Denver", "UTC"])
def test_local_time_is_not_taken_for_utc(zone):
    received = at("2026-01-20T14:17:00Z") - NOW
    message = {"Time": "2026-01-20T07:17:00", "ENERGY": {"Power": 5}}
    assert Site("tasmota", zone).send("tele/a/SENSOR", message, received)[0][1] == received


def test_uptime_in_milliseconds_is_not_a_date():
    site = Site("vzlogger", power="chn0")
    assert site.send("vzlogger/chn0/raw", {"timestamp": 1_930_876_000, "value": 500})[0][1] == 0


def test_telegrams_with_one_factory_date_are_not_duplicates():
    site, telegram = Site("p1"), p1_telegram("0-0:1.0.0(000101010000W)", "1-0:1.7.0(00.5*kW)")
    assert [site.send("a", telegram, second)[0][1] for second in (0, 1, 10, 20)] == [0, 1, 10, 20]


def test_the_gas_meters_clock_does_not_matter():
    telegram = p1_telegram("0-0:1.0.0(260120113000W)", "1-0:1.7.0(00.5*kW)", "0-1:24.2.1(270120110000W)(12.5*m3)")
    assert Site("p1").send("a", telegram, 1) == [("a", 0, 500, None, None)]


def test_a_stamp_an_hour_ahead_is_replaced_and_reported():
    site = Site("amsleser")
    assert site.send("ams", {"t": NOW + 3600, "data": {"P": 5}})[0][1] == 0
    assert "60 min ahead" in site.decoder.faults()[0]
    site.send("ams", {"t": NOW + 10, "data": {"P": 5}}, 10)
    assert site.decoder.faults() == []


def test_the_spring_clock_change_takes_ten_seconds():
    site, change = Site("p1", "Europe/Amsterdam"), at("2026-03-29T01:00:00Z") - NOW
    telegrams = [p1_telegram(f"0-0:1.0.0(260329{time})", "1-0:1.7.0(1*kW)") for time in ("015950W", "030000S")]
    assert [site.send("a", each, change + 2)[0][1] for each in telegrams] == [change - 10, change]


@pytest.mark.parametrize("queued", [False, True])
def test_the_long_day_of_autumn_has_25_hours(queued):
    site, midnight = Site("tasmota"), at("2026-10-24T22:00:00Z") - NOW
    wall = [f"{hour:02}:{minute}" for hour in (0, 1, 2, 2, *range(3, 24)) for minute in ("00", "30")]
    times = [
        site.send(
            "tele/a/SENSOR",
            {"Time": f"2026-10-25T{clock}:00", "ENERGY": {"Power": 5}},
            midnight + (100_000 if queued else 1800 * step + 1),
            backlog=queued,
        )[0][1]
        for step, clock in enumerate(wall)
    ]
    assert times == [midnight + 1800 * step for step in range(50)]


def test_a_retained_value_without_a_stamp_is_no_reading():
    site = Site("shelly_gen1")
    for field in ("power", "total"):
        assert site.send(f"shellies/shellyem-1/emeter/0/{field}", "3120", retain=True) == []


def test_victron_is_kept_alive():
    decoder = Site("victron", topic="N/c0/grid/#").decoder
    sent = [second for second in range(100) if decoder.poll(second) == [("R/c0/keepalive", b"")]]
    assert sent == [0, 30, 60, 90]


def an_hour_of_3em(watts, **settings):
    site = Site("shelly_gen1", **settings)
    for step in range(121):
        for phase, power in enumerate(watts):
            values = {"power": power, "total": 9000 + max(power, 0) * step / 120}
            values["total_returned"] = 9000 + max(-power, 0) * step / 120
            for order, (field, value) in enumerate(values.items()):
                site.send(f"shellies/shellyem3-1/emeter/{phase}/{field}", value, 30 * step + 0.01 * (3 * phase + order))
    return site.energy()


def test_per_phase_counters_are_netted():
    assert an_hour_of_3em([-500, 400, 400]) == (0.3, 0)


def test_netting_can_be_switched_off():
    assert an_hour_of_3em([-2000, -1000, 4000], netting=False) == (4, 3)
    site = Site("custom", topic="m", power=["a", "b", "c"], netting=False)
    for step in range(361):
        site.send("m", {"a": -2000, "b": -1000, "c": 4000}, 10 * step)
    assert site.energy() == (4, 3)


def test_unsigned_power_takes_its_direction_from_the_registers():
    site, registers = Site("zigbee2mqtt"), [(5, 9), (5, 9.02), (5, 9.02), (5.01, 9.02)]
    sent = [
        site.send("z/a", {"power": 1000, "energy": taken, "produced_energy": given}, 60 * step)[0][2]
        for step, (taken, given) in enumerate(registers)
    ]
    assert sent[1:] == [-1000, -1000, 1000]


def test_a_wrapped_16_bit_number_is_impossible():
    site = Site("wattsift")
    assert site.send("meters/a", {"power_w": 65_497}) == []
    assert site.decoder.rejected == {"bad_power": 1}
