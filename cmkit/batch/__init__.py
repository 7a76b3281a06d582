"""Work on recordings: the Python API, and what `train`, `score` and `scan` share."""
