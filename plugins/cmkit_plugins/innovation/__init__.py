from cmkit import hookimpl


@hookimpl
def cmkit_detectors() -> dict[str, str]:
    return {"innovation": "cmkit_plugins.innovation.detector:InnovationDetector"}
