from cmkit import hookimpl


@hookimpl
def cmkit_sources() -> dict[str, str]:
    return {"opcua": "cmkit_plugins.opcua.source:OpcuaSource"}
