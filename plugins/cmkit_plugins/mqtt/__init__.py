from cmkit import hookimpl


@hookimpl
def cmkit_sources() -> dict[str, str]:
    return {"mqtt": "cmkit_plugins.mqtt.source:MqttSource"}


@hookimpl
def cmkit_sinks() -> dict[str, str]:
    return {"mqtt": "cmkit_plugins.mqtt.sink:MqttSink"}
