from pydantic import Field
from pymodbus.client import ModbusTcpClient

from cmkit import Options, Pace, Reading, Seconds, Source, hookimpl, now


class ModbusConfig(Options):
    host: str
    """The address of the PLC or gateway."""
    port: int = 502
    """Its TCP port."""
    device: int = 1
    """The Modbus unit id."""
    registers: dict[str, int] = Field(min_length=1)
    """For each tag, the address (from 0) of its holding register: a signed 16-bit number."""
    scale: dict[str, float] = {}
    """What to multiply a tag's register by."""
    every: Seconds = 1.0
    """The time between polls."""


class ModbusSource(Source):
    """Polls holding registers over Modbus TCP. It never writes."""

    config: ModbusConfig
    client: ModbusTcpClient | None = None

    def open(self):
        self.client = ModbusTcpClient(self.config.host, port=self.config.port, timeout=2, retries=0)
        if not self.client.connect():
            raise ConnectionError(f"no answer from {self.config.host}:{self.config.port}")
        self.pace = Pace(self.config.every)

    def read(self, timeout):
        if not self.pace.wait(timeout):
            return []
        time = now()
        return [Reading(tag, time, self.value(tag)) for tag in self.config.registers]

    def value(self, tag):
        address = self.config.registers[tag]
        reply = self.client.read_holding_registers(address, device_id=self.config.device)
        self.context.report(tag, f"register {address} was refused" if reply.isError() else None)
        if reply.isError():
            return None
        number = self.client.convert_from_registers(reply.registers, self.client.DATATYPE.INT16)
        return number * self.config.scale.get(tag, 1)

    def close(self):
        if self.client:
            self.client.close()


@hookimpl
def cmkit_sources():
    return {"modbus": ModbusSource}
