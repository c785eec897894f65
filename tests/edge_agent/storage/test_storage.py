import sqlite3
from contextlib import closing

import numpy as np
import pytest

from edge_agent.storage import households, write_ahead
from edge_agent.storage.database import FILE_NAME, SCHEMA_VERSION
from edge_agent.storage.maintenance import DAMAGED_NAME
from edge_agent.storage.write_ahead import WriteAheadLog
from harness.gateway import METERS, NOW, Gateway, cloud_table
from wattsift_proto.runtime.errors import UserError

DAY = 86_400


def live(gateway, since, until, step=10, every_s=60):
    times = NOW + np.arange(since, until, step)
    gateway.stream("home", times, every_s, power_w=400, import_kwh=100 + (times - NOW) / 9_000)


def closed_kwh(gateway):
    return [row["import_kwh"] for row in gateway.results() if row["closed"] == "true"]


def test_a_message_is_acknowledged_only_after_its_commit(tmp_path):
    with Gateway(tmp_path) as gateway:
        live(gateway, 0, 600)
        gateway.wait(60)
        gateway.publish("meters/home", {"power_w": 1})
        assert (gateway.site.unacknowledged, gateway.status()["readings"]) == (1, 60)
        gateway.kill()
        gateway.start().wait(60)
        assert (gateway.site.unacknowledged, gateway.site.queued) == (0, 0)


@pytest.mark.parametrize("error_s", [0, -NOW], ids=["dated", "waiting for the clock"])
def test_a_power_cut_loses_nothing_that_came_two_seconds_before_it(tmp_path, error_s):
    gateway = Gateway(tmp_path)
    gateway.clock.error_s = error_s
    with gateway:
        live(gateway, 0, 151, step=1, every_s=1)
        gateway.wait(2, every_s=0.25)
        gateway.cut_power()
        gateway.clock.error_s = 0
        gateway.start().fall_silent()
        assert (gateway.status()["readings"], gateway.status()["duplicates"]) == (151, 0)


@pytest.mark.parametrize("torn", range(3))
def test_a_torn_record_of_the_write_ahead_log_costs_no_earlier_one(tmp_path, torn):
    with closing(WriteAheadLog(tmp_path)) as log:
        for second in range(5):
            log.append([("old", second, 1, 2, 3)], [])
        log.restart()
        for second in range(3):
            log.append([("home", second, 1, 2, 3)], [])
    with closing(WriteAheadLog(tmp_path)) as log:
        assert log.recover() == ([("home", second, 1, 2, 3) for second in range(3)], [])
        damage(tmp_path / write_ahead.FILE_NAME, torn * 4_096 + 20, b"\xff\xff")
        assert len(log.recover()[0]) == torn


def test_readings_out_of_order_are_counted_as_they_are_committed_and_duplicates_are_not(tmp_path):
    with Gateway(tmp_path) as gateway:
        live(gateway, 0, 1_030)
        gateway.wait(60)
        gateway.replay("home", NOW + np.array([5, 10, 15, 15, 1_025]), power_w=7)
        assert [gateway.agent.live_status()[key] for key in ("readings", "uncommitted")] == [106, 3]
        gateway.wait(60)
        gateway.kill()
        status = gateway.status()
        assert (status["readings"], status["households"][0]["meters"]["home"]["power_w"]) == (106, 7)
        assert status["unanalysed"] >= 5
        gateway.start().fall_silent()
        assert (gateway.status()["readings"], gateway.status()["duplicates"]) == (106, 2)


def test_a_meter_at_one_hertz_causes_about_one_commit_a_minute(tmp_path):
    with Gateway(tmp_path) as gateway:
        live(gateway, 0, 10, step=1, every_s=1)
        statements = []
        gateway.database.connection.set_trace_callback(statements.append)
        live(gateway, 10, 1_810, step=1, every_s=1)
        assert 29 <= sum(statement.startswith("insert into journal") for statement in statements) <= 33
        assert len(statements) < 400


@pytest.mark.parametrize("window", [20, 32])
def test_commits_keep_up_with_a_broker_that_silently_sends_few_at_a_time(tmp_path, window):
    with Gateway(tmp_path) as gateway:
        gateway.site.true_window = window
        for second in range(2_400):
            gateway.publish("meters/home", {"time": NOW + second / 8, "power_w": 5})
            gateway.wait(1 / 8)
        assert gateway.site.queued == 0


@pytest.mark.slow
def test_old_readings_and_confirmed_results_are_pruned_and_the_file_stops_growing(tmp_path):
    settings = "[storage]\nkeep_readings_days = 2\nkeep_results_days = 4\n"
    with Gateway(tmp_path, METERS + cloud_table() + settings) as gateway:
        pages = []
        for week in range(3):
            live(gateway, week * 7 * DAY, (week + 1) * 7 * DAY, step=300, every_s=DAY // 2)
            pages.append(gateway.database.scalar("pragma page_count"))
        gateway.wait(7_200, every_s=600)
        assert pages[2] <= pages[1] + 2
        assert 4 * 96 <= len(gateway.results()) <= 5 * 96
        assert gateway.collector.total_wh() == pytest.approx(21 * 9_600 - 100 / 3)

        gateway.replay("home", NOW + np.arange(0, 3_000, 300), power_w=9_000)
        gateway.wait(3_600, every_s=600)
        assert gateway.status()["rejected"] == {"too_old": 10}
        assert gateway.collector.total_wh() == pytest.approx(21 * 9_600 - 100 / 3)


def test_a_meter_silent_for_longer_than_readings_are_kept_resumes_from_its_last_register(tmp_path):
    with Gateway(tmp_path) as gateway:
        live(gateway, 0, 900)
        gateway.wait(10 * DAY, every_s=DAY)
        live(gateway, 11 * DAY, 11 * DAY + 901)
        gateway.fall_silent()
        assert gateway.total_kwh() == pytest.approx(11 * 9.6 + 0.1, abs=1e-3)


def test_a_full_disk_loses_nothing_is_reported_and_is_recovered_from(tmp_path):
    with Gateway(tmp_path, METERS + cloud_table()) as gateway:
        live(gateway, 0, 900)
        gateway.database.execute("pragma max_page_count = 1")  # SQLite then fails as it does on a full disk
        times = NOW + np.arange(900, 7_201)
        noise = np.random.default_rng(0).uniform(399, 401, len(times))
        gateway.stream("home", times, power_w=noise, import_kwh=100 + (times - NOW) / 9_000)
        assert "The disk is full" in gateway.collector.health.faults[0]
        assert gateway.site.unacknowledged > 60

        gateway.database.execute("pragma max_page_count = 1000000")
        gateway.wait(7_200, every_s=300)
        assert (gateway.status()["readings"], gateway.site.unacknowledged) == (90 + len(times), 0)
        assert gateway.collector.total_wh() == pytest.approx(800, abs=0.01)
        assert gateway.collector.health.faults == []


def damage(path, offset, content=b"\xa5" * 4_096):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def test_a_file_that_is_no_database_is_set_aside_and_collection_goes_on(tmp_path):
    with Gateway(tmp_path) as gateway:
        live(gateway, 0, 900)
        gateway.stop()
        damage(tmp_path / "data" / FILE_NAME, 0)
        with pytest.raises(UserError, match="the agent replaces it"):
            gateway.status()
        gateway.start()
        live(gateway, 900, 1_801)
        gateway.fall_silent()
        assert closed_kwh(gateway) == [0.1]
        assert "database was damaged" in gateway.status()["faults"][0]
        gateway.wait(6 * DAY, every_s=DAY)
        assert (tmp_path / "data" / DAMAGED_NAME).exists()
        gateway.wait(2 * DAY, every_s=DAY)
        assert not (tmp_path / "data" / DAMAGED_NAME).exists(), "its readings are past keeping"


@pytest.mark.parametrize("table", ["facts", "journal", "readings", "readings_by_meter", "households", "results"])
def test_a_damaged_page_costs_only_what_was_on_it(tmp_path, table):
    with Gateway(tmp_path) as gateway:
        live(gateway, 0, 3_600, step=30, every_s=900)
        page = gateway.database.scalar("select rootpage from sqlite_schema where name = ?", table)
        gateway.stop()
        damage(tmp_path / "data" / FILE_NAME, (page - 1) * 4_096)
        gateway.start()
        live(gateway, 3_600, 7_201, step=30, every_s=900)
        gateway.fall_silent()
        assert "database was damaged" in gateway.status()["faults"][0]
        assert closed_kwh(gateway)[-4:] == [0.1] * 4
        assert len(closed_kwh(gateway)) == 8 or table in ("results", "readings")


@pytest.mark.parametrize(
    "change",
    [
        "update readings set content = x'0102'",
        "update results set appliance_wh = '{' where start = (select max(start) from results)",
        "update households set state = 'nonsense'",
        "update facts set value = 'nonsense' where name in ('clock', 'decoder', 'readings')",
    ],
)
def test_a_value_that_cannot_be_read_back_is_dropped(tmp_path, change):
    with Gateway(tmp_path) as gateway:
        live(gateway, 0, 3_600, step=30, every_s=900)
        gateway.database.set_meta("decoder", b'{"version": 0}')
        gateway.stop()
        with sqlite3.connect(tmp_path / "data" / FILE_NAME) as connection:
            connection.execute(change)
        connection.close()
        gateway.start()
        live(gateway, 3_600, 7_201, step=30, every_s=900)
        gateway.fall_silent()
        assert closed_kwh(gateway)[-4:] == [0.1] * 4
        assert "database was damaged" in gateway.status()["faults"][0]


def test_a_newer_database_is_refused_and_left_alone(tmp_path):
    with Gateway(tmp_path) as gateway:
        gateway.database.execute(f"pragma user_version = {SCHEMA_VERSION + 1}")
        gateway.kill()
        with pytest.raises(UserError, match="upgrade it"):
            gateway.start()


def test_two_agents_cannot_share_a_folder(tmp_path):
    with Gateway(tmp_path), pytest.raises(UserError, match="another agent"):
        Gateway(tmp_path).start()


def test_a_handover_that_was_stored_with_a_third_item_opens():
    assert households.unpack('{"handovers": {"mains": [900, 960, []]}}').handovers["mains"].since == 960
