from cmkit import hookimpl


@hookimpl
def cmkit_detectors() -> dict[str, str]:
    return {"pca": "cmkit_plugins.pca.detector:PcaDetector"}
