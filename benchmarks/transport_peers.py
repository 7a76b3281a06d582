"""What a user would write without cmkit. Each prints "ready", then its rate per CPU-second."""

import asyncio
import json
import sqlite3
import sys
import time


def receive(port, count, version, handle):
    import paho.mqtt.client as paho

    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=getattr(paho, version))
    left, began = int(count), 0

    def on_subscribe(*_):
        nonlocal began
        began = time.process_time()
        print("ready", flush=True)

    def on_message(client, _, message):
        nonlocal left
        handle(message)
        left -= 1
        if not left:
            print(int(count) / (time.process_time() - began))
            client.disconnect()

    client.on_subscribe, client.on_message = on_subscribe, on_message
    client.connect("127.0.0.1", int(port))
    client.subscribe("plant/#", 1)
    client.loop_forever()


def bare_paho(port, count, version):
    receive(port, count, version, lambda message: None)


def pyod_script(port, count, folder):
    """Scores each message as it comes, and commits four times a second."""
    import numpy as np
    from pyod.models.pca import PCA

    from cmkit_plugins.simulator.plant import SIGNALS, Pump

    model = PCA().fit(Pump(0).run(20_000))
    db, committed = sqlite3.connect(f"{folder}/peer.db"), time.monotonic()
    db.execute("pragma journal_mode = wal")
    db.execute("create table scores (asset, time, score)")

    def handle(message):
        nonlocal committed
        fields = json.loads(message.payload)
        score = model.decision_function(np.array([[fields[name] for name in SIGNALS]]))[0]
        db.execute(
            "insert into scores values (?, ?, ?)", (message.topic, fields["timestamp"], score)
        )
        if time.monotonic() - committed > 0.25:
            db.commit()
            committed = time.monotonic()

    receive(port, count, "MQTTv311", handle)


def bare_asyncua(url, nodes, seconds):
    from asyncua import Client

    class Handler:
        values = 0

        def datachange_notification(self, node, value, data):
            self.values += 1

    async def listen():
        async with Client(url, timeout=20, watchdog_intervall=20) as client:
            subscription = await client.create_subscription(250, handler := Handler())
            for first in range(0, int(nodes), 100):
                chunk = [client.get_node(f"ns=2;s=v{i}") for i in range(first, first + 100)]
                await subscription.subscribe_data_change(chunk, queuesize=1000, sampling_interval=0)
            await asyncio.sleep(2)
            print("ready", flush=True)
            began, handler.values = time.process_time(), 0
            await asyncio.sleep(float(seconds))
            print(handler.values / (time.process_time() - began))

    asyncio.run(listen())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
