import pytest

from cmkit.store import Store
from support.mariadb import mariadb_server
from support.postgres import postgres_server


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "state", "box") as opened:
        yield opened


@pytest.fixture(scope="package")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb(tmp_path_factory):
    with mariadb_server(tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.fixture(params=["postgres", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)
