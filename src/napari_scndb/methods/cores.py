"""Several slices at once on a CPU. One slice's operations are too small to keep many cores busy."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from queue import Empty, LifoQueue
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
    waiting, started = map(_Task, tasks), deque[_Task]()
    running: dict[Future[Any], tuple[_Task, Executor]] = {}
    with _workers(count) as free, ExitStack() as stopping:
        stopping.callback(wait, running)
        while True:
            for own in islice(waiting, len(free)):
                started.append(own)
                worker = free.pop()
                running[worker.submit(own.advance)] = own, worker
            while started and started[0].has_ended:
                yield started.popleft().made
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (own, worker), news = running.pop(future), future.result()
                if own.has_ended:
                    free.append(worker)
                else:
                    yield news
                    running[worker.submit(own.advance)] = own, worker


@contextmanager
def _workers(count: int) -> Iterator[list[Executor]]:
    """Single threads, which are kept for the next run.

    The C library holds a thread's freed memory for that thread, so new ones would claim more.
    """
    import torch

    idle, n_threads, taken = _idle_workers(os.getpid()), torch.get_num_threads(), []
    for _ in range(count):
        try:
            taken.append(idle.get_nowait())
        except Empty:
            taken.append(ThreadPoolExecutor(1, "scndb-slice"))
        taken[-1].submit(_take_threads, max(n_threads // count, 1), n_threads).result()
    try:
        yield list(taken)
    finally:
        for worker in reversed(taken):
            idle.put(worker)


@cache
def _idle_workers(process: int) -> LifoQueue[Executor]:
    """A forked ``process`` has none of its parent's threads."""
    return LifoQueue()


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
