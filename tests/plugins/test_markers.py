import numpy as np
import pytest

from cmkit import Block, Reading, Source, now
from cmkit.contracts.markers import Markers
from cmkit.daemon.probe import Look
from cmkit.daemon.source_runner import SourceRunner
from support.common import wait_for


@pytest.mark.parametrize(
    ("values", "markers"),
    [
        ([2.5, -9999, 3.4e38, -3.4e38, 9.9e37, np.inf, np.nan, 9999], [1, 2, 3, 4, 5]),
        ([np.float32(-9999.9), -9999.99, -99999, -999999], [0, 1, 2, 3]),
        ([-9999, -9998, -9999, -99999], [0, 3]),
        ([20, -32768, -9999], [2]),
    ],
)
def test_markers_are_found_from_earlier_values_in_blocks_of_any_size(values, markers):
    for count in range(1, len(values) + 2):
        rule, blocks = Markers(), np.array_split(np.array(values, float), count)
        assert np.flatnonzero(np.concatenate([*map(rule.find, blocks)])).tolist() == markers


class ThirdParty(Source):
    unread = True

    def read(self, timeout):
        if self.unread:
            self.unread = False
            yield Block(("a", "b"), np.array([1, 2]), np.array([[1, -9998], [-9999, -9999.0]]))
            yield Reading("c", now(), 3.4028235e38)


def test_the_daemon_drops_and_counts_the_markers_of_any_source():
    runner = SourceRunner(ThirdParty(), lambda: None)
    runner.thread.start()
    first, second = wait_for(lambda: runner.take()[0])
    runner.stop()
    np.testing.assert_array_equal(first.values, [[1, -9998], [np.nan, -9999]])
    assert np.isnan(second.values).all()
    assert runner.source.context.counts == {"no-value marker": 2}


def test_a_check_does_not_show_a_marker_as_a_value():
    look = Look(ThirdParty())
    look.listen(0.01)
    assert {tag: each.value for tag, each in look.latest.items()} == {"a": 1, "b": -9999, "c": None}
