"""The ``scndb`` command."""

import atexit
import gc

from napari_scndb.cli.start_up import loading_libraries


def main() -> None:
    atexit.register(gc.freeze)  # or Python takes torch apart object by object as it ends
    with loading_libraries():
        from napari_scndb.cli import commands

    commands.main()
