from cmkit import hookimpl


@hookimpl
def cmkit_sources() -> dict[str, str]:
    return {"csv": "cmkit_plugins.csv.source:CsvSource"}
