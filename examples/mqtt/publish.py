"""Publishes a simulated pump as JSON, ten times a second. It cavitates in its fifth minute."""

import argparse
import json
from datetime import timedelta

import paho.mqtt.client as paho

import cmkit
from cmkit_plugins.simulator.source import SimulatorConfig, SimulatorSource

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=1883)
parser.add_argument("--skip", type=float, default=0, help="seconds to send at once, as a backlog")
arguments = parser.parse_args()

fault = {"preset": "cavitation", "at": "4min", "lasts": "1min"}
start = cmkit.now() - timedelta(seconds=arguments.skip)
pump = SimulatorSource(SimulatorConfig(period=0.1, realtime=True, start=start, faults=[fault]))
pump.open()

client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", arguments.port)
client.loop_start()
while True:
    for tags, times, values in pump.read(1):
        for time, row in zip(times.tolist(), values.round(4).tolist(), strict=True):
            message = {"timestamp": time // 1_000_000, **dict(zip(tags, row, strict=True))}
            client.publish("plant/p101", json.dumps(message), qos=1)
