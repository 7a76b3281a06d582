from cmkit import hookimpl


@hookimpl
def cmkit_sources() -> dict[str, str]:
    return {"opcua": "cmkit_plugins.opcua.source:OpcuaSource"}


@hookimpl
def cmkit_sinks() -> dict[str, str]:
    return {"opcua-server": "cmkit_plugins.opcua.sink:OpcuaServerSink"}
