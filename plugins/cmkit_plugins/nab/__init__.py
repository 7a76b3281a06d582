from cmkit import hookimpl


@hookimpl
def cmkit_sources() -> dict[str, str]:
    return {"nab": "cmkit_plugins.nab.source:NabSource"}
