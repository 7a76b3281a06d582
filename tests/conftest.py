import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("cmkit", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("cmkit")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    folder = os.environ.get("CMKIT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CMKIT_DATA to the folder of public data sets")
    return Path(folder).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CMKIT_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped here: {report.longrepr}"
    return report


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A simulated daemon that is not yet started."""
    from support.simulated import Site

    return Site(tmp_path, monkeypatch)
