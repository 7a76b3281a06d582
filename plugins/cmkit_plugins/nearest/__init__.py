from cmkit import hookimpl


@hookimpl
def cmkit_detectors() -> dict[str, str]:
    return {"nearest": "cmkit_plugins.nearest.detector:NearestDetector"}
