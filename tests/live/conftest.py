import pytest

from support.opcua import NodeOpcua


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A node-opcua server. It is shared, so each test uses names of its own."""
    with NodeOpcua(tmp_path_factory.mktemp("server")) as server:
        server.add("flow", counting=True)
        server.call("count", every=20)
        yield server
