"""Flower's programs and the proxy as children that never outlive the command."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import locked
from napari_scndb.io.scratch import remove_scratch, writing_scratch
from scndb_training.federated.examples import leaving_no_examples
from scndb_training.federated.flower import handover

LOOPBACK = "127.0.0.1"
_SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Process:
    def __init__(
        self, title: str, supervisor: subprocess.Popen[bytes], log: Path, start: int
    ) -> None:
        self.title, self.supervisor, self.log, self._start = title, supervisor, log, start

    @property
    def has_ended(self) -> bool:
        return self.supervisor.poll() is not None

    def output(self) -> str:
        """Its own part of the log, which goes on from start to start."""
        return self.log.read_bytes()[self._start :].decode("utf-8", "replace")

    def check(self) -> None:
        if self.has_ended:
            raise InputError(f"{self.title} stopped; see {self.log}")

    def stop(self) -> None:
        assert self.supervisor.stdin
        self.supervisor.stdin.close()
        self.supervisor.wait()


class Launcher:
    """Starts one party's programs. ``scratch`` is private and lasts for this start alone."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.scratch, self._stack = folder, folder / ".scndb-flower", stack

    def environment(self, **more: str) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("FLWR_") or name.lower().endswith("_proxy"))
        }
        return inherited | {
            "FLWR_HOME": str(self.scratch),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "NO_PROXY": "*",
            "no_proxy": "*",
            handover.VARIABLE: str(self.scratch),
            **more,
        }

    def start_module(self, title: str, name: str, **variables: str) -> Process:
        command: list[object] = [sys.executable, "-P", "-m", f"{__package__}.{name}"]
        return self.start(title, name, command, **variables)

    def start(self, title: str, name: str, command: list[object], **variables: str) -> Process:
        log = self.folder / "logs" / f"{name}.log"
        log.parent.mkdir(exist_ok=True)
        with log.open("ab") as output:
            start = output.tell()
            supervisor = subprocess.Popen(
                [sys.executable, "-P", _SUPERVISOR, *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self.scratch,
                env=self.environment(**variables),
                start_new_session=True,
            )
        process = Process(title, supervisor, log, start)
        self._stack.callback(process.stop)
        return process


@contextmanager
def launcher(folder: Path) -> Iterator[Launcher]:
    """Hold ``folder``, and at the end stop whatever was started for it."""
    folder = folder.absolute()
    with ExitStack() as stack:
        stack.enter_context(locked(folder / "run", wait=False))
        stack.enter_context(leaving_no_examples(folder))
        made = Launcher(folder, stack)
        with writing_scratch(made.scratch):
            stack.callback(remove_scratch, made.scratch)
        yield made


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True
