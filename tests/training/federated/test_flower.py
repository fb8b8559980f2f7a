"""Real SuperLinks, SuperNodes and nginx, all on loopback."""

import http.client
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch

from scndb_training.federated.flower import handover, keys, messages
from scndb_training.federated.flower.processes import LOOPBACK, free_port, launcher
from scndb_training.federated.flower.site_app import respond
from scndb_training.federated.plan import Request
from scndb_training.federated.server import read_state
from scndb_training.federated.site import initial_weights

PLAN = """
[plan]
stages = 2
exchanges = 1
steps = 2
batch_pixels = 3000
network = { n_stages = 1, width = 4 }
"""


class Commands:
    """Starts ``scndb-train``, and finds all that it starts by a mark in their environment."""

    def __init__(self, folder):
        self.folder, self.mark, self.started = folder, uuid.uuid4().hex, []

    def start(self, *arguments):
        program = [sys.executable, "-c", "from scndb_training.cli import main; main()"]
        environment = {**os.environ, "TEST_MARK": self.mark, "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(
            [*program, *arguments],
            cwd=self.folder,
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def alive(self, name=""):
        listed = psutil.process_iter(["environ", "cmdline", "cwd", "name"])
        return [
            process
            for process in listed
            # nginx overwrites its environment, but stays in its folder.
            if (process.info["environ"] or {}).get("TEST_MARK") == self.mark
            or (process.info["cwd"] or "").startswith(str(self.folder))
            if process.info["name"].startswith(name)
        ]


def read_until(process, text):
    seen = []
    for line in process.stderr:
        seen.append(line)
        if text in line:
            return
    pytest.fail("".join(seen))


def ending(process):
    text = process.communicate(timeout=400)[1]
    return process.returncode, text.splitlines()[-1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


@pytest.fixture
def commands(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    for process in commands.alive():
        with suppress(psutil.Error):
            process.kill()


@pytest.fixture
def expected(run, plan):
    return run("in-process", replace(plan, exchanges=1))


def test_a_site_sends_weights_and_scalar_losses_and_nothing_else(plan, scans, tmp_path):
    own = {"name": "PHANTOM", "mask": "random", "device": "cpu", "folder": str(tmp_path / "site")}
    handover.leave(tmp_path, "site", own | {"data": str(scans["large"])})
    weights = initial_weights(plan)
    for exchange in range(plan.n_exchanges):
        sent = respond(messages.pack_request(Request("run", plan, exchange, weights)), tmp_path)
        assert set(sent) == {"weights", "losses"}
        shapes = {name: tuple(array.shape) for name, array in sent["weights"].items()}
        assert shapes == {name: value.shape for name, value in weights.items()}
        assert {k: type(v) for k, v in sent["losses"].items()} == {
            "training": float,
            "withheld": float,
        }

    def failure(*request):
        error = respond(messages.pack_request(Request(*request)), tmp_path)
        assert error.reason == ""
        return error.code

    assert failure("other", plan, 0, weights) == messages.OTHER_RUN
    assert failure("run", plan, 0, {"step_sizes": weights["step_sizes"]}) == messages.MISMATCH
    (scans["large"] / "PHANTOM-77.h5").write_text("damaged")
    assert failure("run", plan, 0, weights) == messages.FAILED
    assert "PHANTOM-77" in handover.find(tmp_path, "failure")


def test_a_run_survives_kills_and_matches_the_in_process_one(commands, expected, models, tmp_path):
    sites = "".join(f'[sites.{name}]\ndata = "scans/{name}"\n' for name in ("large", "small"))
    (tmp_path / "f.toml").write_text(PLAN + sites)

    def start():
        return commands.start("federate", "f.toml", "-o", "a rün", "--device", "cpu")

    first = start()
    read_until(first, "exchange 1 of 2")
    for process in commands.alive("flower-super"):
        switches = {k: v for k, v in process.environ().items() if k.startswith("FLWR_DISABLE")}
        assert (process.environ()["FLWR_TELEMETRY_ENABLED"], [*switches.values()]) == (
            "0",
            ["1"] * 2,
        )
        ports = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {address.ip for address in ports} <= {LOOPBACK}
    next(p for p in commands.alive("flower-supernod") if "small" in Path(p.cwd()).parts).kill()
    code, line = ending(first)
    assert (code, commands.alive()) == (1, [])
    assert re.match("error: site small stopped.*resumes after exchange 1", line)

    second = start()
    wait_until(lambda: commands.alive("flower-supernod"))
    commands.alive("flower-superlin")[0].kill()
    code, line = ending(second)
    assert (code, commands.alive(), "the server stopped" in line) == (1, [], True)

    third = start()
    read_until(third, "resuming after exchange 1")
    assert ending(third)[0] == 0
    assert commands.alive() == []
    torch.testing.assert_close(models(tmp_path / "a rün"), expected, rtol=0, atol=1e-4)


def test_killing_the_command_itself_leaves_no_process(commands):
    program = """
import pathlib, sys, time
from scndb_training.federated.flower.processes import launcher
child = "import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)"
with launcher(pathlib.Path("run")) as own:
    own.start("child", [sys.executable, "-c", child])
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=commands.folder) as parent:
        wait_until(lambda: commands.alive("sleep"))
        parent.kill()
    wait_until(lambda: not commands.alive())


@pytest.mark.skipif(not shutil.which("nginx", path="/usr/sbin:" + os.defpath), reason="needs nginx")
def test_real_sites_come_through_the_proxy(commands, expected, models, tmp_path):
    port, names = free_port(), ("large", "small")
    for name in (*names, "stranger"):
        keys.write_site_key(tmp_path / f"{name}.key")
    sites = "".join(f'[sites.{name}]\npublic_key = "{name}.key.pub"\n' for name in names)
    (tmp_path / "f.toml").write_text(f'host = "{LOOPBACK}"\nport = {port}\n{PLAN}{sites}')
    server = commands.start("federation", "serve", "f.toml", "-o", "run/server")
    read_until(server, "sites join at")
    certificate = tmp_path / f"run/server/tls/{LOOPBACK}/certificate.pem"

    def join(name, data):
        options = ["--key", f"{name}.key", "--certificate", certificate, "--name", name]
        where = [f"{LOOPBACK}:{port}", f"scans/{data}", "-o", f"run/{name}", "--device", "cpu"]
        return commands.start("federation", "join", *where, *options)

    stranger = join("stranger", "small")
    read_until(server, "waiting for")

    def status(path):
        trust = ssl.create_default_context(cafile=certificate)
        connection = http.client.HTTPSConnection(LOOPBACK, port, context=trust)
        connection.request("POST", path, b"")
        return connection.getresponse().status

    closed = ["/v1/control/start-run", "/v1/fleet/../control/start-run", "/v1/runtime/get-nodes"]
    assert {status(path) for path in (*closed, "/v1/fleet/register-node")} == {403}
    assert status("/v1/fleet/get-run") not in (403, 502)
    with launcher(tmp_path / "outsider") as outsider:
        (outsider.scratch / "config.toml").write_text(
            f'[superlink.far]\naddress = "{LOOPBACK}:{port}"\n'
            f"root-certificates = {json.dumps(str(certificate))}\n"
        )
        app = tmp_path / "run/server/.flower/app"
        attempt = outsider.start("flwr", ["flwr", "run", app, "far", "--format", "json"])
        wait_until(lambda: attempt.has_ended)
        assert '"success": false' in attempt.output()
        assert "403" in attempt.output()
    code, line = ending(stranger)
    assert (code, "does not know this site's key" in line) == (1, True), line
    assert read_state(tmp_path / "run/server").losses == []

    joined = [join(name, name) for name in names]
    assert [ending(process)[0] for process in (server, *joined)] == [0, 0, 0]
    assert commands.alive() == []
    torch.testing.assert_close(models(tmp_path / "run"), expected, rtol=0, atol=1e-4)
