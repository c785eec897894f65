"""The agent beside a real Home Assistant and a real Mosquitto, in a network namespace with loopback alone."""

import json
import re
import shutil
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pytest

from cloud_trainer.readers.houses import read_house
from edge_agent.agent import Agent
from edge_agent.analysis.nilm.running import spans
from edge_agent.config import load_config
from harness.agent_process import AgentProcess
from harness.gateway import METERS, FakeClock, exported, write_config
from harness.home_assistant import CLOCK_TOPIC, HomeAssistantServer, install, loopback_alone
from harness.mosquitto import Mosquitto
from harness.needs import ROOT, SHARED, wait_until
from wattsift_proto.runtime.mqtt import BrokerSettings, Connection

pytestmark = pytest.mark.timeout(3_600)

HOUR, DAY = 3_600, 86_400
# A meter's readings seldom fall on the minute.
PHASE_S = 11


@pytest.fixture(scope="module")
def python(cache):
    return install(cache)


@pytest.fixture
def report(capsys):
    """Shows a figure that the manual quotes."""

    def show(text):
        with capsys.disabled():
            sys.stdout.write(f"\n{text}\n")

    return show


@contextmanager
def site(python, folder, configuration=""):
    with (
        loopback_alone(),
        Mosquitto(folder / "broker", "set_tcp_nodelay true") as broker,
        HomeAssistantServer(python, folder / "home-assistant", broker.port, configuration) as assistant,
    ):
        yield broker, assistant


def example(language, containing):
    """A block of the manual's page."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/home-assistant.md").read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


class Lockstep:
    """The real agent and Home Assistant on one made-up clock, which moves only when both have done their work."""

    def __init__(self, folder, broker, assistant, start, tables="[home_assistant]\n"):
        self.config = load_config(write_config(folder, f'[broker]\nurl = "{broker.url}"\n{METERS}{tables}'))
        self.clock, self._assistant, self._configs, self._set_up = FakeClock(start), assistant, {}, {}
        self._link = Connection(
            BrokerSettings(url=broker.url), "meter", subscriptions=[f"{CLOCK_TOPIC}/done", "+/+/+/+/config"]
        )
        assistant.post("/api/services/test_clock/listen")
        self.start()
        wait_until(lambda: self._link.poll() or self._link.connected, "the meter to connect")
        time.sleep(3)
        self.move_to(start)

    def start(self):
        self.agent = Agent(self.config, self.clock)
        self._work_until(lambda: self.agent.site.assistant.is_caught_up and self.agent.site.live_since is not None)

    def read(self, now, watts, plug_w=None):
        """The meter reads, and the agent takes that in within a second. Through a gap, time passes by the minute."""
        while now - self.clock.true_time > 60:
            self.move_to(self.clock.true_time + 60)
        self.move_to(now)
        if plug_w is not None:
            self._link.publish("meters/plug", json.dumps({"time": now, "power_w": plug_w}))
        self._link.publish("meters/home", json.dumps({"time": now, "power_w": watts}))
        self._work_until(lambda: not self._receive() and self.agent._pipeline.newest_reading >= now)
        self.clock.true_time += 1
        while self.agent.step():
            pass

    def move_to(self, now):
        """The clock's message follows the agent's on the agent's connection, so they are recorded first."""
        self._exchange(self.clock.true_time)
        if self._configs != self._set_up:  # Home Assistant adds an entity, and subscribes to its topics, in real time.
            self._set_up = dict(self._configs)
            wait_until(self._has_every_entity, "Home Assistant to add the new entities", 120)
            for later_s in (0.25, 0.5):  # The first answer follows its subscriptions, and the second what they bring.
                self._exchange(self.clock.true_time + later_s)
        self.clock.true_time = now
        self._exchange(now)

    def close(self):
        self.agent.close()
        self._link.close()

    def _has_every_entity(self):
        entities, states = self._assistant.entities(), self._assistant.states()
        announced = [json.loads(content) for content in self._configs.values() if content]
        return all(entities.get(each["unique_id"]) in states for each in announced if each.get("enabled_by_default", 1))

    def _exchange(self, now):
        self.agent.site.connection.publish(CLOCK_TOPIC, payload := str(now).encode())
        self._work_until(lambda: payload in self._receive(0.002))

    def _receive(self, wait_s=0):
        """Note the entities that are announced, and return the clock's answers."""
        messages = self._link.poll(wait_s)
        self._configs |= {topic: content for topic, content, _ in messages if not topic.startswith(CLOCK_TOPIC)}
        return [content for topic, content, _ in messages if topic.startswith(CLOCK_TOPIC)]

    def _work_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self._assistant.log.read_text()
            self.agent.step()


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def hourly_kwh(assistant, entities, start, hours):
    """By entity, from the statistics that the Energy dashboard draws."""
    found = assistant.ask(
        "recorder/statistics_during_period",
        start_time=stamp(start), statistic_ids=entities, period="hour", types=["change"],
    )  # fmt: skip
    table = defaultdict(lambda: np.zeros(hours))
    for entity, rows in found.items():
        for row in rows:
            if (hour := int(row["start"] / 1000 - start) // HOUR) < hours:
                table[entity][hour] = row["change"]
    return table


def history(assistant, entity, start):
    """The times at which an entity changed, and its states."""
    rows = assistant.ask(
        "history/history_during_period", start_time=stamp(start), entity_ids=[entity], significant_changes_only=False
    )[entity]
    return np.array([row["lu"] for row in rows]), np.array([row["s"] for row in rows])


def test_a_sensor_of_its_own_serves_as_the_mains_and_entities_appear_within_three_minutes(python, tmp_path, report):
    """In real time, with the agent as a process and both configurations from the manual."""
    with site(python, tmp_path, example("yaml", "mqtt_statestream")) as (broker, assistant):
        assistant.restart()  # The stream needs MQTT to be set up when it starts.
        tables = f'[broker]\nurl = "{broker.url}"\n{example("toml", "custom")}'
        with AgentProcess(write_config(tmp_path / "agent", tables)):
            first_reading, wanted = time.monotonic(), ("sensor.home_power", "sensor.always_on_power_estimated")
            while not all((states := assistant.states()).get(each, "").isdigit() for each in wanted):
                waited_s = time.monotonic() - first_reading
                assert waited_s < 180, states
                assistant.post("/api/states/sensor.mains_power", state=str(200 + waited_s / 100))
                time.sleep(5)
            report(f"The entities had values {time.monotonic() - first_reading:.0f} s after the first reading.")
            assert float(states["sensor.home_power"]) == pytest.approx(200, abs=3)
            assert float(states["sensor.always_on_energy_estimated"]) > 0
            assert states["binary_sensor.wattsift_gateway_connected"] == "on"
            assert (
                states["binary_sensor.wattsift_gateway_problem"] == states["binary_sensor.home_meter_silent"] == "off"
            )
        wait_until(lambda: assistant.states()["sensor.home_power"] == "unavailable", "the agent's will")
        assert assistant.states()["binary_sensor.wattsift_gateway_connected"] == "off"
        assert assistant.complaints() == []


class KettleRun(NamedTuple):
    """By the kettle's sub-meter, and what Home Assistant showed of it within five minutes."""

    readings: int
    peak_w: float
    was_on: bool


class Day(NamedTuple):
    used_kwh: np.ndarray  # by hour, in the agent's results
    shown_kwh: dict[str, np.ndarray]  # by entity and hour
    kettle_kwh: float
    runs: list[KettleRun]
    runs_shown: int


def real_day(python, folder, *, has_plug):
    """The first whole day of a house's second half, which the starter model was not trained on. It has a long gap."""
    house, start = read_house(SHARED / "data/houses/refit_2/test.csv.gz"), int(time.time() // DAY + 1) * DAY
    midnight = (house.times[0] // DAY + 1) * DAY
    day = (house.times >= midnight) & (house.times < midnight + DAY + 600)
    times, kettle = house.times[day] - midnight + start + PHASE_S, house.appliances["kettle"][day]
    plugs = '[[households]]\nname = "home"\ngrid = "home"\nplugs = { kettle = "plug" }\n' if has_plug else ""
    with site(python, folder) as (broker, assistant):
        rig = Lockstep(folder / "agent", broker, assistant, start, f"{plugs}[home_assistant]\n")
        for now, mains_w, kettle_w in np.column_stack([times, house.mains[day], kettle]).tolist():
            rig.read(now, mains_w, kettle_w if has_plug else None)
        rig.move_to(times[-1] + 30)
        energies = [entity for entity in assistant.entities().values() if "_energy" in entity]
        devices = [{"stat_consumption": each, "stat_rate": each.replace("_energy", "_power")} for each in energies]
        assistant.ask("energy/save_prefs", device_consumption=devices)
        assert not any(assistant.ask("energy/validate")["device_consumption"])
        assert assistant.ask("recorder/validate_statistics") == {}
        shown = hourly_kwh(assistant, energies, start, 24)
        kettle_entity = {key.rpartition("__")[2]: each for key, each in assistant.entities().items() if "kettle" in key}
        power_times, power = history(assistant, kettle_entity["power"], start)
        on_times, on = history(assistant, kettle_entity["running"], start)
        assert assistant.complaints() == []
        rig.close()

    def run(first, end):
        began, until = times[first], times[end - 1] + 300
        watts = [int(each) for each in power[(power_times >= began) & (power_times < until)] if each.isdigit()]
        return KettleRun(int(end - first), max(watts, default=0), "on" in on[(on_times >= began) & (on_times < until)])

    rows = exported(rig.config)
    hours = [int(datetime.fromisoformat(row["start"]).timestamp() - start) // HOUR for row in rows]
    used = np.bincount(hours, [row["consumption_kwh"] for row in rows])[:24]
    runs = [run(first, end) for first, end in spans(kettle > 500, 2) if times[first] < start + DAY]
    return Day(used, shown, kettle[times < start + DAY].sum() / 120_000, runs, int(np.sum(on == "on")))


@pytest.fixture(scope="module")
def estimated(python, tmp_path_factory):
    return real_day(python, tmp_path_factory.mktemp("estimated"), has_plug=False)


@pytest.fixture(scope="module")
def plugged(python, tmp_path_factory):
    return real_day(python, tmp_path_factory.mktemp("plugged"), has_plug=True)


@pytest.mark.parametrize("how", ["estimated", "plugged"])
def test_a_real_day_lands_in_its_own_hours(how, request, report):
    day = request.getfixturevalue(how)
    used, shown = day.used_kwh, sum(day.shown_kwh.values())
    # Energy that moves is missing in one hour and too much in another. Counting both errs on the safe side.
    misplaced = np.abs(shown - used).sum() / used.sum()
    report(f"Of {used.sum():.3f} kWh it shows {shown.sum():.3f}, and the hours' errors add up to {misplaced:.1%}.")
    report(f"No hour is over by more than {(shown - used).max():.3f} kWh.")
    report(f"The kettle is on {day.runs_shown} times. Its runs: {day.runs}")
    assert misplaced < 0.05
    assert shown.sum() == pytest.approx(used.sum(), rel=0.005)


def test_each_kettle_run_of_a_minute_or_more_shows_from_the_mains_alone(estimated):
    boils = [run for run in estimated.runs if run.readings >= 2]
    assert len(boils) >= 3
    assert all(run.was_on and run.peak_w > 2_000 for run in boils)


def test_some_kettle_runs_of_a_single_reading_show_from_the_mains_alone(estimated):
    # One reading has no shape to tell a kettle by, so the manual does not promise all of these.
    brief = [run for run in estimated.runs if run.readings == 1]
    assert sum(run.peak_w > 500 for run in brief) >= len(brief) / 2 > 0


def test_with_a_plug_each_kettle_run_shows_however_brief_and_no_other(plugged):
    assert min(run.readings for run in plugged.runs) == 1
    assert all(run.was_on and run.peak_w > 0 for run in plugged.runs)
    assert plugged.runs_shown == len(plugged.runs)
    assert plugged.shown_kwh["sensor.kettle_home_energy"].sum() == pytest.approx(plugged.kettle_kwh, rel=0.02)


def test_entities_outlive_an_upgrade_and_a_new_card_and_those_that_are_gone_are_withdrawn(python, tmp_path):
    start, released = (
        int(time.time() // HOUR + 1) * HOUR,
        json.loads((ROOT / "tests/formats/files/home-assistant.v1.json").read_text()),
    )
    (data := tmp_path / "agent/data").mkdir(parents=True)
    (data / "agent.id").write_text("0a1b2c3d")

    def run(rig, minutes):
        for _ in range(2 * minutes):
            rig.read(rig.clock.true_time + 29, 600)
        rig.move_to(rig.clock.true_time + 1)

    with site(python, tmp_path) as (broker, assistant):
        with Connection(BrokerSettings(url=broker.url), "first release") as link:
            wait_until(lambda: link.poll() or link.connected, "the broker")
            for topic, payload in released.items():
                link.publish(topic, payload, retain=True)
            energy = "sensor.always_on_home_energy_estimated"
            wait_until(
                lambda: link.poll() or assistant.states().get(energy, "").startswith("12.5"),
                "the first release's entities",
            )
        before = assistant.entities()
        tables = '[home_assistant]\nid = "0a1b2c3d"\n[analysis]\nappliances = ["fridge", "always_on"]\n'
        rig = Lockstep(tmp_path / "agent", broker, assistant, start, tables)
        run(rig, 20)
        upgraded = assistant.entities()
        kept = {key: entity for key, entity in before.items() if "kettle" not in key}
        assert len(kept) == 4 < len(before)
        assert {key: upgraded[key] for key in before.keys() & upgraded.keys()} == kept

        rig.agent.close()
        shutil.rmtree(data)
        rig.start()
        run(rig, 42)
        assert assistant.entities() == upgraded
        # The totals lag by four minutes, and the old card took the readings of its last four with it.
        assert float(assistant.states()[energy]) == pytest.approx(12.5 + 0.54, abs=0.011)
        assert hourly_kwh(assistant, [energy], start, 1)[energy][0] == pytest.approx(0.55, abs=0.016)

        for _ in range(20):
            rig.move_to(rig.clock.true_time + 60)
        rig.move_to(rig.clock.true_time + 60)
        states = assistant.states()
        assert states["binary_sensor.home_meter_silent"] == "on"
        assert (states[energy.replace("energy", "power")], float(states[energy]) > 13) == ("unavailable", True)
        assert assistant.complaints() == []

        rig.agent.close()
        rig.agent = Agent(
            load_config(write_config(tmp_path / "agent", f'[broker]\nurl = "{broker.url}"\n{METERS}')), rig.clock
        )
        wait_until(lambda: rig.agent.step() is None or not assistant.entities(), "all entities to be withdrawn")
        assert assistant.complaints() == []
        rig.close()
