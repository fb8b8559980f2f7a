"""A site's machine: a SuperNode that calls the server. Its own port stays on loopback."""

from pathlib import Path

from napari_scndb.errors import InputError
from scndb_training.federated.flower import handover
from scndb_training.federated.flower.processes import LOOPBACK, Launcher, free_port

# What Flower logs before it gives up, and what that means.
_REFUSALS = {
    "CERTIFICATE_VERIFY_FAILED": "the server's certificate is another, or does not cover its name",
    "Failed to activate": "the server does not know this site's key, or has it connected already",
}


class Node:
    def __init__(
        self,
        launcher: Launcher,
        site: dict[str, str],
        address: str,
        certificate: Path,
        key: Path,
        **variables: str,
    ) -> None:
        """``site`` has its name, data, mask and device."""
        self.name, self.scratch = site["name"], launcher.scratch
        handover.leave(self.scratch, "site", {**site, "folder": str(launcher.folder)})
        self.process = launcher.start(
            f"site {self.name}",
            [
                "flower-supernode",
                *("--superlink", address, "--root-certificates", certificate.absolute()),
                *("--auth-supernode-private-key", key.absolute()),
                *("--host", LOOPBACK, "--port", free_port()),
            ],
            **{handover.VARIABLE: str(self.scratch)},
            **variables,
        )

    @property
    def is_finished(self) -> bool:
        return bool(handover.find(self.scratch, "finished"))

    @property
    def failure(self) -> str | None:
        cause = handover.find(self.scratch, "failure")
        return cause and f"site {self.name}: {cause}"

    @property
    def activity(self) -> str:
        if not (asked := handover.find(self.scratch, "exchange")):
            return "waiting for the run to start"
        exchange, total = asked
        return f"exchange {exchange + 1} of {total}" if exchange < total else "writing the model"

    def check(self) -> None:
        if self.process.has_ended:
            output = self.process.output()
            for sign, meaning in _REFUSALS.items():
                if sign in output:
                    raise InputError(f"{meaning}; see {self.process.log}")
        self.process.check()
