"""A Mosquitto on loopback that can be stopped and started again on the same port."""

import getpass
import json
import os
import subprocess
from contextlib import contextmanager

import paho.mqtt.client as paho

from support.common import free_port, program, wait_for
from support.live import listening


class Mosquitto:
    """`with Mosquitto(folder, "persistence true") as broker`: further lines of its config."""

    def __init__(self, folder, *lines):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config = folder / f"mosquitto-{self.port}.conf"
        self.log = self.config.with_suffix(".log")
        defaults = [
            f"user {getpass.getuser()}",
            f"persistence_location {folder}/",
            "max_queued_messages 0",
            "allow_anonymous true",
            f"listener {self.port} 127.0.0.1",
        ]
        self.config.write_text("\n".join([*defaults, *lines, ""]))

    def start(self):
        command = os.environ.get("CMKIT_MOSQUITTO") or program("mosquitto")
        with self.log.open("a") as log:
            self.process = subprocess.Popen([command, "-c", self.config], stderr=log)
        wait_for(lambda: listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def client(self, ca=None, protocol=paho.MQTTv311):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol)
        client.max_inflight_messages_set(500)
        if ca:
            client.tls_set(str(ca))
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def publish(self, messages, retain=False, **connection):
        """Send (topic, payload) pairs at QoS 1. Dicts and lists go as JSON."""
        with self.client(**connection) as client:
            for topic, payload in messages:
                data = json.dumps(payload) if isinstance(payload, dict | list) else payload
                sent = client.publish(topic, data, 1, retain)
            sent.wait_for_publish(60)

    @contextmanager
    def listen(self, topic):
        """Yields a list that fills with the messages on the topic."""
        messages, granted = [], []
        with self.client() as client:
            client.on_message = lambda client, data, message: messages.append(message)
            client.on_subscribe = lambda *answer: granted.append(answer)
            client.subscribe(topic, 1)
            wait_for(lambda: granted)
            yield messages
