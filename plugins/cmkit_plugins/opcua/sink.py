from cmkit import Display, Event, Sink
from cmkit_plugins.opcua.config import OpcuaServerConfig
from cmkit_plugins.opcua.identity import load_identity
from cmkit_plugins.opcua.server import StateServer


class OpcuaServerSink(Sink):
    """An OPC UA server that offers each asset's state as read-only variables."""

    config: OpcuaServerConfig

    def open(self) -> None:
        """Only checks the files: `cmkit check` calls this beside a daemon that has the port."""
        if self.config.certificate and self.config.private_key:
            load_identity(self.config.certificate, self.config.private_key)

    def send(self, event: Event) -> None:
        """The variables show the present, which comes through the display."""

    def create_display(self) -> Display:
        return StateServer(self.config)
