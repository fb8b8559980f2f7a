"""The server's machine: a SuperLink on loopback, with TLS and only the listed keys."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from napari_scndb.cli.terminal import tell
from napari_scndb.errors import InputError
from scndb_training.federated.flower import handover
from scndb_training.federated.flower.keys import CERTIFICATE, PRIVATE_KEY
from scndb_training.federated.flower.processes import LOOPBACK, Launcher, free_port, is_listening
from scndb_training.federated.server import ServerState, read_state

POLL_SECONDS = 0.5
_START_SECONDS = 300
# It names installed modules, so the bundle that sites receive holds no code.
_APP = """\
[project]
name = "scndb-federation"
version = "1.0.0"

[tool.flwr.app]
publisher = "scndb"

[tool.flwr.app.components]
serverapp = "scndb_training.federated.flower.server_app:app"
clientapp = "scndb_training.federated.flower.site_app:app"
"""


class Link:
    def __init__(self, launcher: Launcher, credentials: Path) -> None:
        self.launcher, self.port = launcher, free_port()
        certificate = credentials / CERTIFICATE
        self.process = launcher.start(
            "the server",
            [
                "flower-superlink",
                *("--host", LOOPBACK, "--port", self.port),
                *("--ssl-ca-certfile", certificate, "--ssl-certfile", certificate),
                *("--ssl-keyfile", credentials / PRIVATE_KEY),
                "--enable-supernode-auth",
                "--disable-runtime-dependency-installation",
            ],
            **{handover.VARIABLE: str(launcher.scratch)},
        )
        (launcher.scratch / "config.toml").write_text(
            f'[superlink.own]\naddress = "{LOOPBACK}:{self.port}"\n'
            f"root-certificates = {json.dumps(str(certificate), ensure_ascii=False)}\n",
            "utf-8",
        )
        self._wait_for(lambda: is_listening(LOOPBACK, self.port))

    def begin(self, public_keys: dict[str, bytes]) -> None:
        """Admit these sites and start the run, which waits for them all."""
        scratch, nodes = self.launcher.scratch, {}
        for name, key in public_keys.items():
            (scratch / "site.pub").write_bytes(key)
            nodes[name] = int(self._control("supernode", "register", "site.pub")["node-id"])
        handover.leave(scratch, "server", {"folder": str(self.launcher.folder), "nodes": nodes})
        (scratch / "app").mkdir()
        (scratch / "app/pyproject.toml").write_text(_APP)
        self._control("run", "./app")

    def follow(self, check_others: Callable[[], object]) -> None:
        """Report progress until the run is finished, and raise as soon as anything stops."""
        folder, scratch = self.launcher.folder, self.launcher.scratch
        self._wait_for(lambda: handover.find(scratch, "pid"))
        pid, absent = handover.find(scratch, "pid"), None
        n_reported = len(read_state(folder).losses)
        while True:
            was_running, state = _is_running(pid), read_state(folder)
            for exchange in range(n_reported, len(state.losses)):
                tell(_report(state, exchange))
            n_reported = len(state.losses)
            if state.is_finished:
                return
            check_others()
            self.process.check()
            if failure := handover.find(scratch, "failure"):
                raise InputError(failure)
            if not was_running:
                raise InputError(f"the server stopped; see {self.process.log}")
            if (now := handover.find(scratch, "absent")) != absent:
                absent = now
                tell(f"waiting for {', '.join(now)}" if now else "all sites are connected")
            time.sleep(POLL_SECONDS)

    def _control(self, *arguments: str) -> dict[str, Any]:
        command = self.launcher.start("flwr", ["flwr", *arguments, "own", "--format", "json"])
        self._wait_for(lambda: command.has_ended)
        output = command.output()
        if '"success": true' not in output:
            raise InputError(f"the server refused 'flwr {arguments[0]}'; see {command.log}")
        return json.JSONDecoder().raw_decode(output[output.index("{") :])[0]

    def _wait_for(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            self.process.check()
            if time.monotonic() > deadline:
                raise InputError(f"the server did not start; see {self.process.log}")
            time.sleep(POLL_SECONDS / 5)


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _report(state: ServerState, exchange: int) -> str:
    plan = state.request.plan
    if exchange == plan.n_exchanges:
        return "every site has written its model"
    losses = (
        f"{name} " + "/".join(f"{value:.2g}" for value in own.values())
        for name, own in state.losses[exchange].items()
    )
    kinds = "/".join(sorted({kind for own in state.losses[exchange].values() for kind in own}))
    place = f"exchange {exchange + 1} of {plan.n_exchanges}, stage {exchange // plan.exchanges + 1}"
    return f"{place}; {kinds} loss: {', '.join(losses)}"
