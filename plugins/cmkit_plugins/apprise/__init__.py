from cmkit import hookimpl


@hookimpl
def cmkit_sinks() -> dict[str, str]:
    return {"apprise": "cmkit_plugins.apprise.sink:AppriseSink"}
