from cmkit import hookimpl


@hookimpl
def cmkit_scorers() -> dict[str, str]:
    return {"spa": "cmkit_plugins.spa.scorer:SpaScorer"}
