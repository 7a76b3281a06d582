"""The pipeline: arrays in, verdicts and episodes out. It has no I/O and no clock."""
