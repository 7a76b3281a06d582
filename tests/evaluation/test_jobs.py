import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from cmkit import CmkitError, TooLittleDataError
from cmkit.batch import jobs
from cmkit.batch.jobs import run_jobs
from support.cluster import dask_cluster, square, square_when_told
from support.common import free_port, wait_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running


@pytest.fixture(params=["inline", "processes", "dask"])
def place(request):
    if request.param == "dask":
        return {"scheduler": request.getfixturevalue("cluster").address}
    return {"jobs": 1 if request.param == "inline" else 2}


def test_results_come_in_order_from_the_chosen_place(place):
    squares, processes = zip(*run_jobs(square, range(20), **place), strict=True)
    assert squares == tuple(n * n for n in range(20))
    assert (os.getpid() in processes) == (place == {"jobs": 1})


def test_an_error_keeps_its_type_and_message_and_follows_earlier_results(place):
    results = run_jobs(square, [3, -1, 2], **place)
    assert next(results)[0] == 9
    with pytest.raises(TooLittleDataError, match=r"^-1 is too little$"):
        next(results)


def test_a_dead_local_process_is_reported():
    with pytest.raises(CmkitError, match="worker process died"):
        list(run_jobs(os._exit, [1, 1], jobs=2))


def test_work_of_a_killed_dask_worker_is_done_again(tmp_path):
    with dask_cluster(tmp_path) as own, ThreadPoolExecutor() as background:
        job = partial(square_when_told, tmp_path)
        results = background.submit(list, run_jobs(job, range(8), scheduler=own.address))
        victim, survivor = own.workers
        wait_for(lambda: list(tmp_path.glob(f"*.{victim.pid}")))
        victim.kill()
        victim.wait()
        (tmp_path / "go").touch()
        assert results.result() == [(n * n, survivor.pid) for n in range(8)]


def test_a_lost_scheduler_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "CONNECT_SECONDS", 3)
    with dask_cluster(tmp_path, workers=1) as own, ThreadPoolExecutor() as background:
        job = partial(square_when_told, tmp_path)
        results = background.submit(list, run_jobs(job, [1], scheduler=own.address))
        wait_for(lambda: list(tmp_path.glob("1.*")))
        own.scheduler.kill()
        with pytest.raises(CmkitError, match="lost the Dask scheduler"):
            results.result()


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "nonsense://127.0.0.1:{}"])
def test_an_unreachable_scheduler_is_named(form, monkeypatch):
    monkeypatch.setattr(jobs, "CONNECT_SECONDS", 0.5)
    address = form.format(free_port())
    with pytest.raises(CmkitError, match=f"cannot reach a Dask scheduler at {address}"):
        list(run_jobs(square, [1], scheduler=address))


def test_without_dask_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(CmkitError, match=r"cmkit\[dask\]"):
        list(run_jobs(square, [1], scheduler=f"127.0.0.1:{free_port()}"))
