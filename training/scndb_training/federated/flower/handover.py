"""How a command and the Flower app that it starts tell each other things, on one machine."""

import json
import os
from pathlib import Path
from typing import Any

from napari_scndb.io.atomic import write_atomically

# Not Flower's run config, which would carry the server's paths to every site.
VARIABLE = "SCNDB_FLOWER_SCRATCH"


def own_scratch() -> Path:
    return Path(os.environ[VARIABLE])


def leave(scratch: Path, name: str, value: object) -> None:
    with write_atomically(scratch / f"{name}.json") as draft:
        draft.write_text(json.dumps(value))


def find(scratch: Path, name: str) -> Any:
    path = scratch / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None
