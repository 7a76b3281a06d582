"""What maintenance teaches a daemon: fault names, false alarms, and new healthy baselines.

All of it goes through the store and the model files, so it works whether or not the daemon runs.
"""

from cmkit.baselines.library import adopt_library

__all__ = ["adopt_library"]
