from typing import Annotated, Self

from pydantic import Field, model_validator

from cmkit import Display, Event, Sink
from cmkit_plugins.mqtt.link import BrokerConfig, Link, asset_topic, new_client_id
from cmkit_plugins.mqtt.state import StateTopics

Topic = Annotated[str, Field(pattern=r"^[^#+\x00]+$")]


class MqttSinkConfig(BrokerConfig):
    topic: Topic = "cmkit/alarms"
    """Events go to "<topic>/<asset>"."""
    state_topic: Topic | None = None
    """Keeps each asset's state retained at "<state_topic>/<asset>", and online or offline here."""

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if self.state_topic == self.topic:
            raise ValueError("state_topic must differ from topic")
        return self


class MqttSink(Sink):
    """Publishes each event as JSON, at QoS 1, and each asset's state if asked."""

    config: MqttSinkConfig

    def open(self) -> None:
        self._publish([])

    def send(self, event: Event) -> None:
        self._publish([(asset_topic(self.config.topic, event.asset), event.model_dump_json())])

    def create_display(self) -> Display | None:
        topic = self.config.state_topic
        return StateTopics(self.config, topic) if topic else None

    def _publish(self, messages: list[tuple[str, str]]) -> None:
        # Events are rare. A connection each needs no keep-alive, and leaves no copy queued in paho.
        link = Link(self.config, new_client_id())
        try:
            link.connect()
            link.publish(messages)
        finally:
            link.close()
