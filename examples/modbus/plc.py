"""A Modbus TCP server on this machine that pretends to be a press."""

import argparse
import math
import random
import time

from pymodbus.server import StartTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=5020)
parser.add_argument("--worn", action="store_true", help="with a worn bearing")
args = parser.parse_args()


async def measure(function, start, address, count, registers, written):
    load = math.sin(2 * time.time())
    pressure = random.gauss(6 + 0.5 * load, 0.05)
    current = random.gauss(40 + 3 * load, 0.3)
    vibration = random.gauss(4.5, 0.8) if args.worn else random.gauss(2, 0.1)
    registers[:3] = round(1000 * pressure), round(100 * current), round(1000 * abs(vibration))


press = SimDevice(1, [SimData(0, count=3, datatype=DataType.REGISTERS)], action=measure)
StartTcpServer(press, address=("127.0.0.1", args.port))
