"""A site's machine: a SuperNode that calls the server."""

from pathlib import Path

from napari_scndb.errors import InputError
from scndb_training.federated.flower import handover
from scndb_training.federated.flower.processes import Launcher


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
        """``site`` has its name, data, init, device and mask."""
        self.name, self.scratch = site["name"], launcher.scratch
        files = {"certificate": str(certificate.absolute()), "key": str(key.absolute())}
        handover.leave(self.scratch, "node", {"address": address, **files})
        handover.leave(self.scratch, "site", {**site, "folder": str(launcher.folder)})
        self.process = launcher.start_module(f"site {self.name}", "supernode", **variables)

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
        if self.process.has_ended and "Failed to activate" in self.process.output():
            raise InputError(
                "the server does not know this site's key, or has it connected already; "
                f"see {self.process.log}"
            )
        self.process.check()
