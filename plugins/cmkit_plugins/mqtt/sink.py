from typing import Annotated
from urllib.parse import quote

from pydantic import Field

from cmkit import CmkitError, Event, Sink
from cmkit_plugins.mqtt.link import BrokerConfig, Link, new_client_id


class MqttSinkConfig(BrokerConfig):
    topic: Annotated[str, Field(pattern=r"^[^#+\x00]+$")] = "cmkit/alarms"
    """Events go to "<topic>/<asset>"."""


class MqttSink(Sink):
    """Publishes each event as JSON, at QoS 1."""

    config: MqttSinkConfig

    def open(self) -> None:
        self._publish(None)

    def send(self, event: Event) -> None:
        self._publish(event)

    def _publish(self, event: Event | None) -> None:
        # Events are rare. A connection each needs no keep-alive, and leaves no copy queued in paho.
        link = Link(self.config, new_client_id())
        try:
            link.connect()
            if event:
                topic = f"{self.config.topic}/{quote(event.asset, safe=' ')}"
                (code,) = link.ask(lambda: link.client.publish(topic, event.model_dump_json(), 1))
                if code.is_failure:
                    raise CmkitError(f"{self.config.url} refused a message on {topic}: {code}")
        finally:
            link.close()
