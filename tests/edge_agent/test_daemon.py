"""The real process on real Mosquitto."""

import csv
import json
import re
import socket
import stat
import subprocess
import sys
from collections import Counter
from datetime import datetime
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from cloud_trainer.simulation.households import simulate_household
from edge_agent.status import format_time, read_status
from harness.agent_process import AgentProcess, publish
from harness.gateway import METERS, NOW, Gateway, cloud_table, exported, readings, write_config
from harness.models import START, appliance_model, segment_model
from harness.needs import wait_until
from wattsift_proto.contract import topics
from wattsift_proto.contract.codec import decode
from wattsift_proto.contract.messages import Health
from wattsift_proto.runtime.loopback import LOOPBACK, free_port
from wattsift_proto.runtime.mqtt import BrokerSettings, Connection


def site(broker):
    return f'[broker]\nurl = "{broker.url}"\ncommit_every_s = 0.2\n{METERS}'


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_chunks_and_restarts_give_what_the_batch_commands_give(tmp_path, mosquitto, wattsift_cli, agent_cli):
    house = simulate_household("commuters", 7, START, days=2, step_s=30)
    rows, models = readings(house.times, power_w=house.mains), tmp_path / "models"
    appliance_model().save(models)
    segment_model().save(models)
    config = write_config(tmp_path, site(mosquitto), timezone="Europe/London")
    agent_cli("install", models, "--config", config)

    random = np.random.default_rng(0)
    cuts = [0, *sorted(random.choice(len(rows), 8, replace=False)), len(rows)]
    with AgentProcess(config) as agent:
        for number in range(9):
            chunk = rows[cuts[number] : cuts[number + 1]]
            publish(mosquitto.port, [("meters/home", each) for each in [*chunk[:50], chunk[50:]] if each])
            if number == 2:
                agent.kill()
                agent.start()
            elif number == 5:
                agent.wait_until_done(cuts[number + 1])
                agent.stop()
                agent.start()
        agent.wait_until_done(len(rows))
        status = read_status(agent.config)
    assert status["readings"] == len(rows)

    mains = "".join(f"{time:.0f},{watts}\n" for time, watts in zip(house.times, house.mains, strict=True))
    (tmp_path / "mains.csv").write_text(f"timestamp,mains\n{mains}")
    wattsift_cli("disaggregate", tmp_path / "mains.csv", "--model", models, "--out", tmp_path / "batch.csv")
    names, batch = [*appliance_model().spec.names, "other"], Counter()
    for row in read_csv(tmp_path / "batch.csv"):
        start = format_time(datetime.fromisoformat(row["timestamp"]).timestamp() // 900 * 900)
        batch.update({(start, name): float(row[name]) * 30 / 3.6e6 for name in names})
    streamed = {(row["start"], name): row[f"{name}_kwh"] for row in exported(agent.config) for name in names}
    assert streamed == pytest.approx(batch, abs=5e-5)  # the batch file's watts are rounded

    kwh = house.mains.reshape(-1, 30).sum(axis=1) * 30 / 3.6e6
    table = "".join(f"home,{format_time(START + 900 * index)},{value}\n" for index, value in enumerate(kwh))
    (tmp_path / "kwh.csv").write_text(f"meter_id,timestamp,kwh\n{table}")
    wattsift_cli(
        "score", tmp_path / "kwh.csv", "--model", models, "--timezone", "Europe/London", "--out", tmp_path / "s.csv"
    )
    [scored], segment = read_csv(tmp_path / "s.csv"), status["households"][0]["segment"]
    assert segment["id"] == int(scored["segment"])
    assert segment["log_density"] == pytest.approx(float(scored["log_density"]), abs=1e-2)
    for number, probability in segment["probabilities"].items():
        assert probability == pytest.approx(float(scored[f"p_{number}"]), abs=1e-4)


@pytest.mark.slow
def test_readings_flow_again_after_the_broker_restarts_with_no_memory_of_us(tmp_path, mosquitto):
    with AgentProcess(write_config(tmp_path, site(mosquitto))) as agent:
        mosquitto.kill()
        agent.wait_for(lambda status: status["faults"] and not status["broker_connected"], "the fault to be named")
        mosquitto.start()
        agent.wait_for(lambda status: status["broker_connected"], "the agent to reconnect")
        publish(mosquitto.port, [("meters/home", {"power_w": 5})])
        agent.wait_for(lambda status: status["readings"] == 1, "the reading")
        assert agent.status()["faults"] == []


@pytest.mark.slow
def test_systemd_prometheus_and_the_cloud_are_told_how_the_agent_is(tmp_path, mosquitto):
    port, health = free_port(), []
    config = write_config(tmp_path, f"{site(mosquitto)}{cloud_table(mosquitto.url)}[metrics]\nport = {port}\n")
    watcher = Connection(BrokerSettings(url=mosquitto.url), "watcher", subscriptions=[topics.up("gw", "health")])

    def is_online():
        health.extend(decode(Health, message.payload) for message in watcher.poll(0.05))
        return health[-1].online if health else None

    def metrics():
        with build_opener(ProxyHandler({})).open(f"http://{LOOPBACK}:{port}/metrics") as response:
            return set(response.read().decode().splitlines())

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, watcher:
        systemd.bind(f"\0wattsift-test-{port}")
        systemd.settimeout(30)
        with AgentProcess(config, NOTIFY_SOCKET=f"@wattsift-test-{port}"):
            assert [systemd.recv(64) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
            publish(mosquitto.port, [("meters/home", {"power_w": 5}), ("meters/home", "nonsense")])
            counted = {"wattsift_readings_total 1.0", 'wattsift_rejected_total{reason="malformed"} 1.0'}
            wait_until(lambda: counted <= metrics(), "both messages in the metrics")
            wait_until(is_online, "health")
        wait_until(lambda: not is_online(), "the last will")


def test_status_and_export_describe_a_gateway_and_keep_names_as_text(tmp_path, agent_cli):
    with Gateway(tmp_path) as gateway:
        gateway.replay('=1,"{0}"', NOW - 7_200 + np.arange(0, 900, 10), power_w=1_234)
        gateway.publish("meters/x", "{")
        gateway.wait(60, every_s=5)
        shown = agent_cli("status", "--config", gateway.config_path).output
        state = json.loads(agent_cli("status", "--config", gateway.config_path, "--json").output)
    for line in ("Agent      running", "90 stored", "1 malformed", "1,234 W", "none: no segment model is installed"):
        assert line in shown
    assert (state["readings"], state["rejected"], state["outbox"]) == (90, {"malformed": 1}, 0)
    assert "not running" in agent_cli("status", "--config", gateway.config_path).output

    agent_cli("export", "--config", gateway.config_path, "--out", tmp_path / "out.csv")
    [row] = read_csv(tmp_path / "out.csv")
    assert (row["meter"], row["start"], row["import_kwh"]) == ('\'=1,"{0}"', format_time(NOW - 7_200), "0.308500")


@pytest.mark.slow
def test_status_counts_what_came_since_the_last_commit_and_causes_no_write(tmp_path, mosquitto, agent_cli):
    config = write_config(tmp_path, f'[broker]\nurl = "{mosquitto.url}"\ncommit_every_s = 600\n{METERS}')
    (tmp_path / "data").mkdir(mode=0o755)

    def shown():
        status = json.loads(agent_cli("status", "--config", config, "--json").output)
        power_w = status["households"][0]["meters"]["home"]["power_w"]
        return status["readings"], status["uncommitted"], status["rejected"], power_w

    with AgentProcess(config) as agent:
        publish(mosquitto.port, [("meters/home", {"power_w": 5})])
        agent.wait_for(lambda status: status["open_intervals"], "the new meter to be analysed")
        publish(mosquitto.port, [("meters/home", {"power_w": 6}), ("meters/home", "nonsense")])
        wait_until(lambda: shown() == (2, 1, {"malformed": 1}, 6), "the later messages")
        assert (agent.status()["readings"], agent.status()["rejected"]) == (1, {})
        assert not (tmp_path / "data" / "agent.db").stat().st_mode & stat.S_IRWXO

        command = [sys.executable, "-X", "importtime", "-m", "edge_agent", "status", "--config", config]
        imports = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        assert "sqlite3" in imports
        assert not re.search("cryptography|paho|onnxruntime", imports)

        config.write_text(f"{config.read_text()}[clould]")
        assert "clould: there is no such key" in agent_cli("status", "--config", config, status=2).output


def test_a_folder_that_install_makes_is_closed_to_other_users(tmp_path, agent_cli):
    segment_model().save(tmp_path / "model")
    agent_cli("install", tmp_path / "model", "--config", write_config(tmp_path))
    assert not (tmp_path / "data").stat().st_mode & stat.S_IRWXO


def test_before_the_first_run_status_is_empty_and_export_says_why_it_cannot(tmp_path, agent_cli):
    config = write_config(tmp_path)
    assert json.loads(agent_cli("status", "--config", config, "--json").output)["readings"] == 0
    assert "no agent has run" in agent_cli("export", "--config", config, "--out", tmp_path / "o.csv", status=2).output
    assert "only CSV" in agent_cli("export", "--config", config, "--out", tmp_path / "o.parquet", status=2).output
    assert [path.name for path in tmp_path.iterdir()] == ["agent.toml"]
