"""Several slices at once on a CPU. One slice's operations are too small to keep many cores busy."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from threading import Thread
from typing import Any, TypeVar

from napari_scndb.data.scan import Scan
from napari_scndb.methods.devices import slice_load
from napari_scndb.methods.method import Method

# Python runs one thread at a time between the operations, so further ones would mostly wait.
_MOST_THREADS = 8
# All threads together then need about 4 GB at most.
_MOST_PIXELS = 1_800_000

News = TypeVar("News")
Made = TypeVar("Made")


def n_side_by_side(method: Method, scan: Scan, device: str, batch_size: int) -> int:
    """How many batches of ``scan``'s slices this machine should restore at once."""
    if device != "cpu" or not method.runs_side_by_side:
        return 1
    import torch

    if (n_threads := torch.get_num_threads()) == 1:
        return 1
    n_fitting = int(_MOST_PIXELS / (batch_size * slice_load(scan)))
    return max(min(n_threads, _MOST_THREADS, n_fitting), 1)


def side_by_side(
    tasks: Iterable[Generator[News, None, Made]], count: int
) -> Generator[News | Made, None, None]:
    """What the tasks yield, as it comes, and what they return, in their own order.

    ``count`` of them run at once and share torch's threads. A task is taken from ``tasks`` when its
    turn has come, and goes on after a yield only when the caller does, so stopping stops them all.
    """
    if count <= 1:
        for task in tasks:
            yield (yield from task)
        return
    import torch

    n_threads = torch.get_num_threads()
    shares = (max(n_threads // count, 1), n_threads)
    waiting, started = map(_Task, tasks), deque[_Task]()
    running: dict[Future[Any], _Task] = {}
    with ThreadPoolExecutor(count, "scndb-slice", _take_threads, shares) as pool:
        while True:
            for own in islice(waiting, count - len(running)):
                started.append(own)
                running[pool.submit(own.advance)] = own
            while started and started[0].has_ended:
                yield started.popleft().made
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                own, news = running.pop(future), future.result()
                if not own.has_ended:
                    yield news
                    running[pool.submit(own.advance)] = own


@dataclass
class _Task:
    steps: Iterator[Any]
    has_ended: bool = False
    made: Any = None

    def advance(self) -> Any:
        try:
            return next(self.steps)
        except StopIteration as end:
            self.made, self.has_ended = end.value, True
            return None


def _take_threads(own: int, usual: int) -> None:
    """torch's count belongs to the calling thread, but is also what new threads start with."""
    import torch

    torch.get_num_threads()  # a thread's first use of torch would overwrite its count
    torch.set_num_threads(own)
    other = Thread(target=torch.set_num_threads, args=(usual,))
    other.start()
    other.join()
