"""The plan of such a run, which also names its network."""

from dataclasses import dataclass, field

from napari_scndb.errors import InputError
from napari_scndb.methods.released.architecture import UnrolledArchitecture
from scndb_training.federated.plan import Plan


@dataclass(frozen=True)
class EarlierPlan(Plan):
    """That of a run which release 0.2.0 began."""

    network: UnrolledArchitecture = field(default_factory=UnrolledArchitecture)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.network.n_stages <= 32 and 0 < self.network.width <= 256):
            raise InputError("the network has 1 to 32 stages and a width of 1 to 256")
