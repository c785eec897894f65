"""A real Home Assistant, installed once into a cache. It calls out by itself, so run it only under `loopback_alone`."""

import ctypes
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from websockets.sync.client import connect

from harness.needs import wait_until
from wattsift_proto.runtime.loopback import LOOPBACK

VERSION, PYTHON = "2026.12.4", "3.14"
URL = f"http://{LOOPBACK}:8123"
CLOCK_TOPIC = "test/clock"
# Those that the tests set up, and those that Home Assistant imports or starts whatever its configuration.
INTEGRATIONS = (
    "mqtt", "mqtt_statestream", "energy", "logbook", "frontend", "analytics", "backup", "hardware", "image_upload",
    "marketplace", "network", "assist_pipeline", "camera", "conversation", "tts", "hassio", "infrared", "usb",
)  # fmt: skip
_CLONE_NEWNET = 0x40000000

# An integration that sets the wall clock when a message says so, and then does what is due each five minutes. Messages
# are handled in order, so its answer shows that all that came before has been recorded at the earlier time.
_CLOCK = f"""
import asyncio
import time_machine
from homeassistant.components import mqtt, recorder

async def async_setup(hass, config):
    travel, last = None, None

    async def move(message):
        nonlocal travel, last
        now, instance = float(message.payload), recorder.get_instance(hass)
        travel = travel or time_machine.travel(now).start()
        travel.move_to(now)
        if last and (now - 10) // 300 > (last - 10) // 300:
            instance.async_periodic_statistics()
            await instance.async_block_till_done()
        last = now
        while hass.data["mqtt"].client._pending_subscriptions:
            await asyncio.sleep(0.02)
        await mqtt.async_publish(hass, "{CLOCK_TOPIC}/done", message.payload)

    async def listen(call):
        await mqtt.async_subscribe(hass, "{CLOCK_TOPIC}", move)

    hass.services.async_register("test_clock", "listen", listen)
    return True
"""


def install(cache):
    """The Python of an environment with Home Assistant. That version of Python is the machine's, or conda-forge's."""
    folder = cache / f"home-assistant-{VERSION}"
    python = folder / "bin/python"
    if (folder / "complete").exists():
        return python
    uv = os.environ.get("UV") or _program("uv")
    if not (base := shutil.which(f"python{PYTHON}", path=f"{os.environ['PATH']}:{cache}/python{PYTHON}/bin")):
        place = ["--prefix", cache / f"python{PYTHON}", "--override-channels", "--channel", "conda-forge"]
        subprocess.run([_program("micromamba"), "create", "--yes", "--quiet", *place, f"python={PYTHON}"], check=True)
        base = cache / f"python{PYTHON}/bin/python"
    pip = [uv, "pip", "install", "--quiet", "--no-config", "--python", python]
    subprocess.run([uv, "venv", "--quiet", "--no-project", "--clear", "--python", base, folder], check=True)
    subprocess.run([*pip, f"homeassistant=={VERSION}", "time-machine"], check=True)
    package = folder / f"lib/python{PYTHON}/site-packages/homeassistant"
    # Its own pins would hold out for one build of the frontend, and any recent one serves.
    pins = [line for line in (package / "package_constraints.txt").read_text().splitlines() if "-frontend" not in line]
    (folder / "constraints.txt").write_text("\n".join(pins))
    wanted = [each.partition("==")[0] if "-frontend" in each else each for each in _requirements(package)]
    subprocess.run([*pip, "--constraint", folder / "constraints.txt", *wanted], check=True)
    (folder / "complete").touch()
    return python


def _program(name):
    found = shutil.which(name)
    assert found, f"{name} is not installed"
    return found


def _requirements(package):
    found, seen, waiting = set(), set(), list(INTEGRATIONS)
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            manifest = json.loads((package / "components" / name / "manifest.json").read_text())
            found.update(manifest.get("requirements", ()))
            waiting += manifest.get("dependencies", ())
    return sorted(found)


@contextmanager
def loopback_alone():
    """Move this thread, and so all that it starts, into a network namespace that has only loopback. It needs root."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(_CLONE_NEWNET) == 0, f"no network namespace: {os.strerror(ctypes.get_errno())}"
        try:
            subprocess.run([_program("ip"), "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


class HomeAssistantServer:
    """With a user, and with its MQTT integration connected to the broker on that port."""

    def __init__(self, python, folder, broker_port, configuration=""):
        self._python, self._folder, self._broker_port = python, folder, broker_port
        self.log = folder / "output.log"
        (clock := folder / "custom_components/test_clock").mkdir(parents=True)
        (clock / "__init__.py").write_text(_CLOCK)
        (clock / "manifest.json").write_text('{"domain": "test_clock", "name": "Test clock", "version": "1"}')
        basics = "homeassistant:\n  time_zone: UTC\nrecorder:\n  auto_purge: false\nenergy:\ntest_clock:\n"
        (folder / "configuration.yaml").write_text(basics + configuration)
        self.tokens = None

    def start(self):
        routes = Path("/proc/thread-self/net/route").read_text().splitlines()[1:]
        assert not routes, f"Home Assistant must have no way out, but there is {socket.if_nameindex()}"
        self._launch()
        self._http = httpx.Client(base_url=URL, trust_env=False, timeout=120)
        try:
            self._set_up()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self._http.close()
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def post(self, path, **body):
        response = self._http.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def ask(self, kind, **fields):
        """The result of one command on the websocket."""
        with connect(f"{URL.replace('http', 'ws')}/api/websocket", proxy=None, max_size=None, open_timeout=60) as link:
            link.recv()
            link.send(json.dumps({"type": "auth", "access_token": self._access_token()}))
            link.recv()
            link.send(json.dumps({"id": 1, "type": kind, **fields}))
            answer = json.loads(link.recv())
        assert answer["success"], answer
        return answer["result"]

    def states(self):
        return {each["entity_id"]: each["state"] for each in self.ask("get_states")}

    def entities(self):
        """The id of each of the MQTT integration's entities, by its unique id."""
        registry = self.ask("config/entity_registry/list")
        return {each["unique_id"]: each["entity_id"] for each in registry if each["platform"] == "mqtt"}

    def complaints(self):
        """What it has logged about MQTT, sensors or templates."""
        ours = ("components.mqtt", "sensor", "template", "helpers.entity", "device_registry")
        logged = self.ask("system_log/list")
        return [each["message"] for each in logged if any(name in each["name"] for name in ours)]

    def _access_token(self):
        """A new one each time, since the clock may have leapt past the last."""
        form = {"grant_type": "refresh_token", "refresh_token": self.tokens["refresh_token"], "client_id": f"{URL}/"}
        token = self._http.post("/auth/token", data=form).json()["access_token"]
        self._http.headers["Authorization"] = f"Bearer {token}"
        return token

    def restart(self):
        self.process.terminate()
        self.process.wait(120)
        self._launch()
        self._wait_until_running()

    def _launch(self):
        with self.log.open("ab") as log:
            command = [self._python, "-m", "homeassistant", "--config", self._folder, "--skip-pip"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def _wait_until_running(self):
        wait_until(self._answers, "Home Assistant to start", 300)
        wait_until(lambda: self.ask("get_config")["state"] == "RUNNING", "Home Assistant to run", 300)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self._http.get("/api/onboarding").is_success

    def _set_up(self):
        wait_until(self._answers, "Home Assistant to start", 300)
        user = {"name": "Test", "username": "test", "password": os.urandom(8).hex(), "language": "en"}
        code = self.post("/api/onboarding/users", client_id=f"{URL}/", **user)["auth_code"]
        form = {"grant_type": "authorization_code", "code": code, "client_id": f"{URL}/"}
        self.tokens = self._http.post("/auth/token", data=form).json()
        self._wait_until_running()
        flow = self.post("/api/config/config_entries/flow", handler="mqtt")
        plain = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
        broker = {"broker": LOOPBACK, "port": self._broker_port, "other_settings": plain}
        made = self.post(f"/api/config/config_entries/flow/{flow['flow_id']}", **broker)
        assert made["type"] == "create_entry", made
