"""A real Dask cluster on loopback, and jobs that its workers can import."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from cmkit.errors import TooLittleDataError
from support.common import free_port, wait_for


@contextmanager
def dask_cluster(folder, workers=2):
    from distributed import Client

    address = f"tcp://127.0.0.1:{free_port()}"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}

    def start(*args):
        command = [sys.executable, "-m", "dask", *args, "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)

    worker = ("worker", address, "--no-nanny", "--nthreads", "1", "--host", "127.0.0.1")
    processes = [start("scheduler", "--host", address), *(start(*worker) for _ in range(workers))]
    try:
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield SimpleNamespace(address=address, scheduler=processes[0], workers=processes[1:])
    finally:
        for process in processes:
            process.kill()
            process.wait()


def square(number):
    if number < 0:
        raise TooLittleDataError(f"{number} is too little")
    return number**2, os.getpid()


def square_when_told(folder, number):
    """Say who has the job, then hold it until the file `go` appears."""
    (folder / f"{number}.{os.getpid()}").touch()
    wait_for((folder / "go").exists)
    return square(number)
