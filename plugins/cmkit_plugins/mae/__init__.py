from cmkit import hookimpl


@hookimpl
def cmkit_scorers() -> dict[str, str]:
    return {"mae": "cmkit_plugins.mae.scorer:MaeScorer"}
