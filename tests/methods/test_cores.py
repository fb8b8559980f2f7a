import multiprocessing
import sys
import threading
import time

import numpy as np
import pytest
import torch
from builders import phantom

from napari_scndb import Volume, reconstruct, sweep
from napari_scndb.data.options import Options
from napari_scndb.methods.cores import side_by_side
from napari_scndb.pipeline.run import BatchStep, Run


@pytest.fixture
def threads():
    usual = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(usual)


def in_new_thread(function):
    made = []
    (thread := threading.Thread(target=lambda: made.append(function()))).start()
    thread.join()
    return made[0]


def test_tasks_run_at_once_and_their_results_keep_their_order():
    second_has_ended = threading.Event()

    def first():
        assert second_has_ended.wait(30)
        yield "first's step"
        return "first"

    def second():
        yield "second's step"
        return "second"

    def third():
        second_has_ended.set()  # it gets a turn only then
        return "third"
        yield

    assert list(side_by_side([first(), second(), third()], 2)) == [
        *("second's step", "first's step"),
        *("first", "second", "third"),
    ]


def test_tasks_share_the_threads_and_other_work_keeps_all(threads):
    def task():
        yield torch.get_num_threads()
        return torch.get_num_threads()

    threads(6)
    assert list(side_by_side([task(), task()], 2)) == [3] * 4
    assert torch.get_num_threads() == in_new_thread(torch.get_num_threads) == 6


@pytest.mark.parametrize("count", [1, 3])
def test_stopping_stops_every_task_after_its_step(count):
    steps = []

    def task(number):
        while True:
            time.sleep(0.05 * number)
            steps.append(number)
            yield

    work = side_by_side(map(task, range(100)), count)
    next(work)
    work.close()
    assert sorted(steps) == list(range(count))
    time.sleep(0.1)
    assert len(steps) == count


def own_threads():
    yield (first := threading.current_thread())
    assert threading.current_thread() is first
    return first


def test_a_task_keeps_its_thread_and_the_next_run_takes_the_same_ones():
    first, second = ({*side_by_side([own_threads() for _ in range(5)], 2)} for _ in range(2))
    assert (len(first), first) == (2, second)


def test_tasks_may_have_tasks_of_their_own():
    def outer():
        yield from side_by_side([own_threads(), own_threads()], 2)
        return threading.current_thread()

    assert len({*side_by_side([outer(), outer()], 2)}) >= 4


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_process_makes_its_own_threads():
    def work():
        assert len({*side_by_side([own_threads(), own_threads()], 2)}) == 2

    work()
    (child := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
    child.join(30)
    assert child.exitcode == 0


def test_a_failure_reaches_the_caller():
    def task(number):
        yield 1 / number

    with pytest.raises(ZeroDivisionError):
        list(side_by_side(map(task, (1, 0, 2)), 2))


@pytest.mark.parametrize(
    "settings",
    [
        {"samples": 2, "denoise": 0.5},
        {"simulation": "coils+noise", "complex_output": True},
        {"simulation": "coils+noise", "method": "grappa", "mask": "regular"},
    ],
)
def test_slices_side_by_side_give_the_same_result(threads, cascade, volume, settings):
    settings = settings if "method" in settings else settings | {"model": cascade, "device": "cpu"}
    results, order = [], []
    for count in (1, 3):
        threads(count)
        assert Run(volume, Options.of(**settings)).n_side_by_side() == count
        results.append(reconstruct(volume, on_slice=lambda at, _: order.append(at), **settings))
    assert order == [*range(volume.shape[0])] * 2
    for name in ("image", "spread", "error_bound", "coil_images", "phase"):
        np.testing.assert_array_equal(*(getattr(result, name) for result in results))
    assert results[0].metrics == results[1].metrics


def test_a_users_function_is_called_in_one_thread_at_a_time(threads, volume):
    def own(acquisition):
        callers.add(threading.current_thread())
        return acquisition.zero_filled

    callers = set()
    threads(3)
    reconstruct(volume, method=own)
    assert callers == {threading.current_thread()}


def test_large_slices_do_not_fill_the_memory(threads, cascade):
    threads(8)
    volumes = (Volume.from_array(np.ones((1, side, side))) for side in (256, 768, 1024))
    runs = (Run(volume, Options.of("regular", model=cascade, device="cpu")) for volume in volumes)
    assert [run.n_side_by_side() for run in runs] == [8, 3, 1]


def test_the_next_slice_is_the_best_ranked_at_that_time(threads, cascade):
    threads(1)
    run = Run(Volume.from_array(np.stack([phantom()[1]] * 5)), Options.of(model=cascade, steps=1))
    finished = []
    for news in run.progress(range(5), rank=lambda index: abs(index - (4 if finished else 0))):
        if not isinstance(news, BatchStep):
            finished.append(news)
    assert finished == [0, 4, 3, 2, 1]


def test_a_sweeps_rows_side_by_side_are_the_same_and_in_order(threads, cascade, volume):
    tables, settings = [], {"model": cascade, "steps": 1, "acceleration": [2, 3, 4, 6]}
    for count in (1, 3):
        threads(count)
        made = sweep(volume, placements=2, **settings)
        tables.append([{k: v for k, v in row.items() if "seconds" not in k} for row in made.rows])
    assert tables[0] == tables[1]
    assert [row["acceleration"] for row in tables[1]] == [2, 3, 4, 6]
