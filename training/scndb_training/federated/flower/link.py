"""The server's machine: a SuperLink on loopback, with TLS and only the listed keys."""

import time
from collections.abc import Callable
from pathlib import Path

from napari_scndb.cli.terminal import tell
from napari_scndb.errors import InputError
from scndb_training.federated.flower import bundle, handover
from scndb_training.federated.flower.keys import CERTIFICATE, PRIVATE_KEY
from scndb_training.federated.flower.processes import LOOPBACK, Launcher, free_port, is_listening
from scndb_training.federated.server import describe_exchange, read_state

POLL_SECONDS = 0.5
_START_SECONDS = 300


class Link:
    def __init__(
        self, launcher: Launcher, credentials: Path, public_keys: dict[str, bytes]
    ) -> None:
        """Admit these sites and start the run, which waits for them all."""
        self.launcher, self.port = launcher, free_port()
        settings = {
            "folder": str(launcher.folder),
            "port": self.port,
            "certificate": str(credentials / CERTIFICATE),
            "key": str(credentials / PRIVATE_KEY),
            "public_keys": {name: key.decode() for name, key in public_keys.items()},
            "app": bundle.FILES,
        }
        handover.leave(launcher.scratch, "server", settings)
        self.process = launcher.start_module("the server", "superlink")
        deadline = time.monotonic() + _START_SECONDS
        while not is_listening(LOOPBACK, self.port):
            self.process.check()
            if time.monotonic() > deadline:
                raise InputError(f"the server did not start; see {self.process.log}")
            time.sleep(POLL_SECONDS / 5)

    def follow(self, check_others: Callable[[], object]) -> None:
        """Report progress until the run is finished, and raise as soon as anything stops."""
        folder, scratch = self.launcher.folder, self.launcher.scratch
        n_reported, absent = len(read_state(folder).losses), None
        while True:
            state = read_state(folder)
            for exchange in range(n_reported, len(state.losses)):
                tell(describe_exchange(state, exchange))
            n_reported = len(state.losses)
            if state.is_finished:
                return
            check_others()
            self.process.check()
            if failure := handover.find(scratch, "failure"):
                raise InputError(failure)
            if (now := handover.find(scratch, "absent")) != absent:
                absent = now
                tell(f"waiting for {', '.join(now)}" if now else "all sites are connected")
            time.sleep(POLL_SECONDS)
