"""Run one function on many items: inline, on local processes, or on a Dask cluster."""

import logging
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

from cmkit.errors import CmkitError
from cmkit.registry import Registry

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_SECONDS = 10
log = logging.getLogger(__name__)
_loading = Lock()


def run_jobs(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int = 1,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order. The first error ends the run.

    The function, items and results must be picklable. The function may run twice on an item, when
    a Dask worker is lost, and in another folder, so give it absolute paths.
    """
    work = list(items)
    if not scheduler and min(jobs, len(work)) <= 1:
        return map(function, work)
    remote = partial(_with_plugins, tuple(Registry.installed().files), function)
    if scheduler:
        return _on_cluster(remote, work, scheduler)
    return _on_processes(remote, work, min(jobs, len(work)))


def _with_plugins(files: Iterable[Path], function: Callable[[Item], Result], item: Item) -> Result:
    """A worker needs the one-file plugins that the caller has loaded."""
    with _loading:
        for path in files:
            if path not in Registry.installed().files:
                Registry.installed().add_file(path)
    return function(item)


def _on_processes(
    function: Callable[[Item], Result], items: list[Item], jobs: int
) -> Iterator[Result]:
    # A fork would copy the locks of the caller's threads.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        yield from _in_order(pool, function, items, ahead=4 * jobs)
    except BrokenExecutor as error:
        raise CmkitError(
            "a worker process died; if memory ran out, try a smaller --jobs"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _in_order(
    pool: Executor, function: Callable[[Item], Result], items: list[Item], ahead: int
) -> Iterator[Result]:
    """Like `pool.map`, but results cannot pile up behind a slow item or a slow reader."""
    started: deque[Future[Result]] = deque()
    for item in items:
        started.append(pool.submit(function, item))
        if len(started) >= ahead:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


def _on_cluster(
    function: Callable[[Item], Result], items: list[Item], address: str
) -> Iterator[Result]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise CmkitError("--scheduler needs Dask: pip install 'cmkit[dask]'") from error

    try:
        client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise CmkitError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            log.warning("the Dask cluster at %s has no workers yet; waiting for one", address)
        futures = deque(client.map(function, items, pure=False))
        try:
            while futures:
                yield futures.popleft().result()
        except KilledWorker as error:
            raise CmkitError(f"one job ended every Dask worker that tried it: {error}") from error
        except CancelledError as error:
            raise CmkitError(f"lost the Dask scheduler at {address}") from error
