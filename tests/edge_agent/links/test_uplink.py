from itertools import pairwise

import numpy as np
import pytest

from edge_agent.storage.outbox import BATCH_RESULTS
from harness.gateway import METERS, NOW, Gateway, cloud_table
from wattsift_proto.contract import topics
from wattsift_proto.contract.codec import encode
from wattsift_proto.contract.messages import Resend
from wattsift_proto.runtime.mqtt import Message

DAY = 86_400


def register(gateway, since, until, meter="home", send="replay"):
    """A meter that uses 100 Wh in every interval."""
    times = np.arange(since, until + 1, 900)
    options = {"every_s": 6 * 3_600} if send == "stream" else {}
    getattr(gateway, send)(meter, times, import_kwh=5_000 + (times - NOW) / 9_000, **options)


def results_in(batch):
    return sum(len(block.start) for block in batch.intervals)


@pytest.fixture
def gateway(tmp_path):
    with Gateway(tmp_path, METERS + cloud_table()) as running:
        yield running


def test_results_go_up_hourly_and_raw_readings_never(gateway):
    gateway.stream("home", NOW + np.arange(0, 6 * 3_600, 30), power_w=400)
    assert 5 <= len(gateway.collector.batches) <= 7
    assert {row["import_wh"] for row in gateway.collector.intervals.values()} == {100}
    assert {topics.parse(message.topic)[1] for message in gateway.cloud.published} == {"batch", "health", "update"}


def test_results_stay_until_the_collector_confirms_them(gateway):
    gateway.collector.down = True  # The broker takes every batch, and loses it.
    register(gateway, NOW - DAY, NOW - 3_600)
    gateway.wait(3_600)
    gateway.kill()
    gateway.start().wait(600)
    assert gateway.status()["outbox"] > 92
    assert gateway.status()["last_confirmation"] is None
    assert sum(message.topic.endswith("batch") for message in gateway.cloud.published) < 25

    gateway.collector.down = False
    gateway.wait(1_400)
    assert (gateway.collector.total_wh(), gateway.status()["outbox"]) == (pytest.approx(9_200), 0)
    assert gateway.status()["last_confirmation"]


@pytest.fixture
def overflowed(tmp_path):
    with Gateway(
        tmp_path, METERS + cloud_table() + "[storage]\nmax_outbox = 50\n[alerts]\nsilent_after_s = 1e6"
    ) as full:
        full.cloud.up = False
        register(full, NOW, NOW + 79 * 900, send="stream")
        full.wait(900)
        yield full


def test_a_full_outbox_drops_the_oldest_and_counts_them(overflowed):
    assert (overflowed.status()["outbox"], overflowed.status()["dropped"]) == (50, 30)
    overflowed.cloud.up = True
    overflowed.wait(10, every_s=1)
    assert min(start for _, start in overflowed.collector.intervals) == NOW + 30 * 900
    assert overflowed.collector.health.dropped == 30


def test_a_full_outbox_recovers_by_itself(overflowed):
    overflowed.cloud.up = True
    overflowed.wait(10, every_s=1)
    register(overflowed, NOW + 80 * 900, NOW + 89 * 900, send="stream")
    overflowed.wait(7_200)
    assert (len(overflowed.collector.intervals), overflowed.status()["dropped"]) == (59, 30)


def test_a_backlog_drains_in_batches_at_the_set_pace(tmp_path):
    with Gateway(tmp_path, METERS + cloud_table(more="drain_results_per_s = 100")) as gateway:
        gateway.cloud.up = False
        register(gateway, NOW - 5_000 * 900 - 3_600, NOW - 3_600)
        gateway.wait(10, every_s=1)
        gateway.cloud.up, sent_at = True, []
        while gateway.status()["outbox"]:
            gateway.wait(1)
            sent_at += [gateway.clock.wall()] * (len(gateway.collector.batches) - len(sent_at))
        assert [results_in(batch) for batch in gateway.collector.batches] == [BATCH_RESULTS, BATCH_RESULTS, 1_000]
        assert all(later - earlier >= BATCH_RESULTS / 100 for earlier, later in pairwise(sent_at))


@pytest.mark.slow
def test_thirty_days_offline_drain_completely(gateway):
    gateway.cloud.up = False
    times = NOW + np.arange(0, 31 * DAY, 300)
    gateway.stream("home", times, every_s=DAY, power_w=400)
    gateway.fall_silent()
    gateway.cloud.up = True
    gateway.wait(30, every_s=1)
    assert (len(gateway.collector.intervals), len(gateway.collector.scores)) == (31 * 96, 31)
    assert gateway.collector.total_wh() == pytest.approx(31 * 9_600)
    assert (gateway.status()["outbox"], gateway.collector.health.outbox) == (0, 0)


def test_a_batch_that_is_refused_whole_is_set_aside_and_blocks_no_later_one(gateway):
    gateway.collector.refuses = lambda batch: True
    register(gateway, NOW - 7_200, NOW - 3_600, "first")
    gateway.wait(10, every_s=1)
    gateway.collector.refuses = lambda batch: False
    register(gateway, NOW - 7_200, NOW - 3_600, "second")
    gateway.wait(10, every_s=1)
    assert {household for household, _ in gateway.collector.intervals} == {"second"}
    assert (gateway.status()["outbox"], gateway.status()["refused"] >= 4) == (0, True)


@pytest.mark.parametrize("retry", [False, True])
def test_one_item_that_is_left_out_of_a_batch_costs_that_item_alone(gateway, retry):
    bad = ("bad", NOW - 6_300)
    gateway.cloud.up, gateway.collector.leaves_out = False, lambda *key: retry if key == bad else None
    for household in ("bad", "good"):
        register(gateway, NOW - 7_200, NOW - 3_600, household)
    gateway.wait(10, every_s=1)
    gateway.cloud.up = True
    gateway.wait(600, every_s=10)
    assert [results_in(batch) for batch in gateway.collector.batches if batch.intervals] == [8]
    assert (len(gateway.collector.intervals), bad in gateway.collector.intervals) == (7, False)
    assert (gateway.status()["outbox"], gateway.status()["refused"]) == (retry, not retry)

    gateway.collector.leaves_out = lambda *key: None
    gateway.wait(3_600, every_s=600)
    assert (bad in gateway.collector.intervals, gateway.status()["outbox"]) == (retry, 0)
    assert gateway.collector.health.refused == (not retry)


def test_a_restored_cloud_is_sent_what_it_asks_for_again(gateway):
    register(gateway, NOW - 2 * DAY, NOW - 3_600)
    gateway.wait(10, every_s=1)
    before = dict(gateway.collector.intervals)
    gateway.collector.intervals.clear()
    gateway.cloud.send(topics.down("gw", "resend"), encode(Resend(since=NOW - DAY)))
    gateway.wait(10, every_s=1)
    assert gateway.collector.intervals == {key: row for key, row in before.items() if key[1] >= NOW - DAY}


def test_a_result_revised_while_its_batch_is_under_way_is_sent_again(gateway):
    gateway.collector.down = True
    times = NOW - 7_200 + np.arange(0, 900, 10)
    gateway.replay("home", times[:45], power_w=400)
    gateway.wait(10, every_s=1)
    gateway.replay("home", times[45:], power_w=400)
    gateway.wait(30, every_s=1)
    gateway.collector.down = False
    gateway.wait(120, every_s=5)
    assert [(row["import_wh"], row["revision"]) for row in gateway.collector.intervals.values()] == [(100, 1)]


def test_nonsense_from_the_cloud_is_ignored(gateway):
    for channel in ("confirmation", "resend", "assignment", "chunk", "certificate", "other"):
        gateway.cloud.send(topics.down("gw", channel), b"\x01nonsense")
    register(gateway, NOW - 7_200, NOW - 3_600)
    gateway.wait(10, every_s=1)
    assert gateway.collector.total_wh() == pytest.approx(400)


def test_a_message_for_another_gateway_is_ignored(gateway):
    gateway.cloud._queue.append(Message(topics.down("other", "assignment"), b"signed for the other"))
    gateway.wait(5)
    assert gateway.status()["faults"] == []


def test_health_is_retained_and_a_clean_stop_says_offline(gateway):
    gateway.publish("meters/home", "not json")
    gateway.publish("meters/home", {"power_w": 5})
    gateway.wait(3_600)
    health = gateway.collector.health
    assert (health.online, health.households, health.readings, health.rejected) == (True, 1, 1, {"malformed": 1})
    assert health.timezone == "UTC"
    assert topics.up("gw", "health") in gateway.cloud.retained
    gateway.stop()
    assert not gateway.collector.health.online
