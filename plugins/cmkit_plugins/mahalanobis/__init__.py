from cmkit import hookimpl


@hookimpl
def cmkit_scorers() -> dict[str, str]:
    return {"mahalanobis": "cmkit_plugins.mahalanobis.scorer:MahalanobisScorer"}
