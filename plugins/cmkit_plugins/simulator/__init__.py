from cmkit import hookimpl


@hookimpl
def cmkit_sources() -> dict[str, str]:
    return {"simulator": "cmkit_plugins.simulator.source:SimulatorSource"}
