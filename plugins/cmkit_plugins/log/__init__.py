from cmkit import hookimpl


@hookimpl
def cmkit_sinks() -> dict[str, str]:
    return {"log": "cmkit_plugins.log.sink:LogSink"}
