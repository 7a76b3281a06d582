import pytest

from cmkit.store import Store
from support.postgres import postgres_server


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "state", "box") as opened:
        yield opened


@pytest.fixture(scope="package")
def postgres():
    with postgres_server() as server:
        yield server
