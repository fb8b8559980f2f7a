"""A quicker start for the commands."""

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
