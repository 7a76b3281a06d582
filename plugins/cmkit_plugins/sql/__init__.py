from cmkit import hookimpl


@hookimpl
def cmkit_sources() -> dict[str, str]:
    return {"sql": "cmkit_plugins.sql.source:SqlSource"}


@hookimpl
def cmkit_sinks() -> dict[str, str]:
    return {"sql": "cmkit_plugins.sql.sink:SqlSink"}
