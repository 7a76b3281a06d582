"""Contract checks for plugins. Each raises AssertionError with a message that says what to change.

def test_press(fake_plc):
    check_source(PressSource(PressConfig(host=fake_plc.host)))
"""

from cmkit.testing.learned import check_detector, check_scorer
from cmkit.testing.sinks import check_sink
from cmkit.testing.sources import check_source

__all__ = ["check_detector", "check_scorer", "check_sink", "check_source"]
