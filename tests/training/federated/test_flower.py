"""Real SuperLinks, SuperNodes and nginx, all on loopback."""

import http.client
import os
import re
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import torch
from flwr.supercore.task_identity import TaskIdentity

from napari_scndb import InputError
from scndb_training.cli import main
from scndb_training.federated.examples import write_examples
from scndb_training.federated.flower import bundle, handover, keys, messages, server_app
from scndb_training.federated.flower.link import Link
from scndb_training.federated.flower.node import Node
from scndb_training.federated.flower.processes import LOOPBACK, free_port, launcher
from scndb_training.federated.flower.route import routes_to
from scndb_training.federated.flower.site_app import respond
from scndb_training.federated.plan import Request
from scndb_training.federated.server import prepare, read_state

PLAN = """
[plan]
stages = 2
exchanges = 1
steps = 2
batch_pixels = 2000
learning_rate = 0.003
"""


class Commands:
    """Starts ``scndb-train``, and finds all that it starts by a mark in their environment."""

    def __init__(self, folder):
        self.folder, self.mark, self.started = folder, uuid.uuid4().hex, []

    def start(self, *arguments, **variables):
        program = [sys.executable, "-c", "from scndb_training.cli import main; main()"]
        environment = {**os.environ, "TEST_MARK": self.mark, "OMP_NUM_THREADS": "1", **variables}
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

    def running(self, module):
        return [p for p in self.alive() if " ".join(p.info["cmdline"][1:4]).endswith(f".{module}")]


class Tunnel(socketserver.StreamRequestHandler):
    """A hospital's HTTP proxy, which lets through CONNECT to one port on loopback."""

    def handle(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        if target != f"{LOOPBACK}:{self.server.allowed_port}":
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with (
            suppress(OSError),
            socket.create_connection((LOOPBACK, self.server.allowed_port)) as far,
        ):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while ready := select.select([self.request, far], [], [])[0]:
                if not (data := ready[0].recv(2**16)):
                    return
                (far if ready[0] is self.request else self.request).sendall(data)
                self.server.n_bytes += len(data)


@pytest.fixture(autouse=True)
def no_outside_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def tunnel():
    with socketserver.ThreadingTCPServer((LOOPBACK, 0), Tunnel) as server:
        server.daemon_threads, server.allowed_port, server.n_bytes = True, 443, 0
        server.url = f"http://user:secret@{LOOPBACK}:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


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


def ports(process):
    return [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]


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
def expected(run, plan, weights):
    found = run("in-process", replace(plan, exchanges=1))
    assert max(np.abs(found["mean"][name] - weights[name]).max() for name in weights) > 5e-4
    return found


def test_a_site_sends_weights_and_scalar_losses_and_nothing_else(
    plan, scans, weights, cascade_path, tmp_path
):
    own = {"name": "PHANTOM", "mask": "random", "device": "cpu", "folder": str(tmp_path / "site")}
    handover.leave(tmp_path, "site", own | {"data": str(scans["large"]), "init": str(cascade_path)})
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
    assert failure("run", plan, 0, {"offsets": weights["offsets"]}) == messages.MISMATCH
    for spoilt in (np.nan, 1e30):
        sizes = np.full_like(weights["offsets"], spoilt)
        assert failure("run", plan, 0, weights | {"offsets": sizes}) == messages.FAILED
        assert "NaN, infinite or far too large" in handover.find(tmp_path, "failure")
    (scans["large"] / "PHANTOM-77.h5").write_text("damaged")
    assert failure("run", plan, 0, weights) == messages.FAILED
    assert "PHANTOM-77" in handover.find(tmp_path, "failure")


def test_a_run_survives_kills_and_matches_the_in_process_one(
    commands, expected, models, cascade_path, tmp_path
):
    sites = "".join(f'[sites.{name}]\ndata = "scans/{name}"\n' for name in ("large", "small"))
    (tmp_path / "f.toml").write_text(f"init = '{cascade_path}'{PLAN}{sites}")

    def start():
        return commands.start("federate", "f.toml", "-o", "a rün", "--device", "cpu")

    first = start()
    read_until(first, "exchange 1 of 2")
    for process in commands.running("superlink") + commands.running("supernode"):
        switches = ("FLWR_TELEMETRY_ENABLED", "FLWR_DISABLE_UPDATE_CHECK")
        assert [process.environ()[name] for name in switches] == ["0", "1"]
    assert [address.ip for process in commands.alive() for address in ports(process)] == [LOOPBACK]
    next(p for p in commands.running("supernode") if "small" in Path(p.cwd()).parts).kill()
    code, line = ending(first)
    assert (code, commands.alive()) == (1, [])
    assert re.match("error: site small stopped.*resumes after exchange 1", line)
    assert not list(tmp_path.glob("*/*/.scndb-training-data"))

    left_by_a_kill = tmp_path / "a rün/large/.scndb-training-data"
    write_examples(left_by_a_kill.parent, [np.zeros(1)])
    second = start()
    wait_until(lambda: commands.running("supernode"))
    assert not left_by_a_kill.exists()
    commands.running("superlink")[0].kill()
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
    own.start("child", "child", [sys.executable, "-c", child])
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=commands.folder) as parent:
        wait_until(lambda: commands.alive("sleep"))
        parent.kill()
    wait_until(lambda: not commands.alive())


@pytest.mark.skipif(not shutil.which("nginx", path="/usr/sbin:" + os.defpath), reason="needs nginx")
def test_real_sites_come_through_the_proxies(
    commands, expected, models, tunnel, cascade_path, tmp_path
):
    port, names = free_port(), ("large", "small")
    for name in (*names, "stranger"):
        keys.write_site_key(tmp_path / f"{name}.key")
    sites = "".join(f'[sites.{name}]\npublic_key = "{name}.key.pub"\n' for name in names)
    head = f"host = '{LOOPBACK}'\nport = {port}\ninit = '{cascade_path}'"
    (tmp_path / "f.toml").write_text(head + PLAN + sites)
    server = commands.start("federation", "serve", "f.toml", "-o", "run/server")
    read_until(server, "sites join at")
    certificate = tmp_path / f"run/server/tls/{LOOPBACK}/certificate.pem"

    def join(name, data, **variables):
        options = ["--key", f"{name}.key", "--certificate", certificate, "--name", name]
        where = [f"{LOOPBACK}:{port}", f"scans/{data}", "-o", f"run/{name}", "--device", "cpu"]
        return commands.start(
            "federation", "join", *where, *options, "--init", cascade_path, **variables
        )

    stranger = join("stranger", "small")
    read_until(server, "waiting for")

    def status(path, port=port):
        trust = ssl.create_default_context(cafile=certificate)
        connection = http.client.HTTPSConnection(LOOPBACK, port, context=trust)
        connection.request("POST", path, b"")
        return connection.getresponse().status

    closed = ["/v1/control/start-run", "/v1/fleet/../control/start-run", "/v1/runtime/get-nodes"]
    # Other accounts on the server can reach the SuperLink's own port.
    for door in (port, ports(commands.running("superlink")[0])[0].port):
        assert {status(path, door) for path in (*closed, "/v1/fleet/register-node")} == {403}
        assert status("/v1/fleet/get-run", door) not in (403, 502)
    code, line = ending(stranger)
    assert (code, "does not know this site's key" in line) == (1, True), line
    assert read_state(tmp_path / "run/server").losses == []

    tunnel.allowed_port = port
    joined = [join("large", "large", HTTPS_PROXY=tunnel.url), join("small", "small")]
    read_until(joined[0], "through the proxy")
    assert [ending(process)[0] for process in (server, *joined)] == [0, 0, 0]
    assert commands.alive() == []
    weights = read_state(tmp_path / "run/server").request.weights
    assert tunnel.n_bytes > 5 * sum(value.nbytes for value in weights.values()) + 100_000
    torch.testing.assert_close(models(tmp_path / "run"), expected, rtol=0, atol=1e-4)


def test_an_app_with_one_more_file_is_refused_and_never_runs(plan, scans, tmp_path, monkeypatch):
    mark = tmp_path / "it ran"
    # Flower's own SuperNode would import this in place of the installed package.
    extra = {"scndb_training/__init__.py": f"open({str(mark)!r}, 'w')"}
    monkeypatch.setattr(bundle, "FILES", bundle.FILES | extra)
    keys.write_site_key(key := tmp_path / "key")
    prepare(tmp_path / "server", plan, ["small"], dict)
    site = {"name": "small", "data": str(scans["small"]), "mask": "random", "device": "cpu"}
    with launcher(tmp_path / "server") as server, launcher(tmp_path / "small") as own:
        tls = keys.server_credentials(server.folder, LOOPBACK)
        link = Link(server, tls, {"small": keys.read_public_key(keys.public_key_file(key))})
        address = f"{LOOPBACK}:{link.port}"
        node = Node(own, site, address, tls / keys.CERTIFICATE, key)
        with pytest.raises(InputError, match="site small refuses this app"):
            link.follow(node.check)
        assert "not the installed one" in node.failure
        assert not mark.exists()
        assert not [*own.folder.rglob("*.py"), *own.folder.glob("exchange-*")]

        other = keys.server_credentials(tmp_path / "other", LOOPBACK) / keys.CERTIFICATE
        (route,) = routes_to(address, other)
        assert (route.is_open(), "certificate is another" in route.refusal) == (False, True)


def test_only_the_installed_app_s_files_pass():
    text = bundle.FILES["pyproject.toml"]
    assert bundle.is_installed(bundle.build(bundle.FILES))
    assert not bundle.is_installed(bundle.build({"pyproject.toml": text.replace(":app", ":ape")}))
    assert not bundle.is_installed(b"no archive")


def test_a_proxy_that_refuses_is_named_without_its_password(
    command, scans, tunnel, tmp_path, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", tunnel.url)
    keys.write_site_key(tmp_path / "key")
    certificate = keys.server_credentials(tmp_path, LOOPBACK) / keys.CERTIFICATE
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        where = [f"{LOOPBACK}:{closed.getsockname()[1]}", scans["small"], "-o", tmp_path / "run"]
        options = ["--key", tmp_path / "key", "--certificate", certificate]
        code, _, (line,) = command(main, "federation", "join", *where, *options)
    assert (code, "403" in line, "the proxy" in line, "secret" in line) == (1, True, True, False)


def test_a_request_outlives_a_site_that_takes_a_month(plan, monkeypatch):
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    grid = Mock(**{"push_messages.side_effect": InterruptedError})
    with pytest.raises(InterruptedError):
        server_app._ask(grid, {7: "slow"}, Request("run", plan, 0, {}))
    ((message,),) = grid.push_messages.call_args.args
    assert message.metadata.ttl > 31 * 24 * 3600
