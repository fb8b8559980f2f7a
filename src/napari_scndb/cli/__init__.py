"""The ``scndb`` command."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Pause the garbage collector, which would search a library's objects again and again."""
    gc.disable()
    try:
        yield
    finally:
        # Together these two make every object old, without a search.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def main() -> None:
    atexit.register(gc.freeze)  # or Python takes torch apart object by object as it ends
    with loading_libraries():
        from napari_scndb.cli import commands

    commands.main()
