"""What maintenance teaches a daemon: fault names, false alarms, and new healthy baselines.

All of it goes through the store and the model files, so it works whether or not the daemon runs.
"""

from cmkit.baselines.library import adopt_library, label_episode
from cmkit.baselines.relearning import accept_false_alarm

__all__ = ["accept_false_alarm", "adopt_library", "label_episode"]
