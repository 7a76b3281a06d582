"""An episode's states in `fault_history`. Apart from the views, so that `--help` stays quick."""

STATES = (
    "unacknowledged",
    "acknowledged",
    "recovered",
    "shelved",
    "out-of-service",
    "ended",
    "closed",
)
