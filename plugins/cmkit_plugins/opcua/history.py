"""The server's history, in time order across all tags and in bounded memory."""

import heapq
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from math import inf

from asyncua import ua

from cmkit import Block, CmkitError, Hold, SourceContext
from cmkit.times import EPOCH
from cmkit_plugins.opcua.session import Session
from cmkit_plugins.opcua.values import Values

_VALUES_A_STEP, _VALUES_IN_MEMORY, _LONGEST_PAGE = 5000, 100_000, 1000
_TICK = timedelta(microseconds=1)
_HISTORY_READ = 4  # a bit of the access level
Entry = tuple[datetime, str, ua.DataValue]


def recorded_nodes(
    session: Session, nodes: dict[str, ua.NodeId], context: SourceContext
) -> dict[str, ua.NodeId]:
    """Those of assets that have history for every signal: a part would look like dead sensors."""
    levels = session.read(list(nodes.values()), ua.AttributeIds.AccessLevel)
    present = session.read_values(list(nodes.values()))
    kept = {
        tag
        for tag, level, value in zip(nodes, levels, present, strict=True)
        # Pages are counted in values, so pages of waveforms would not be bounded.
        if (level.to_python() or 0) & _HISTORY_READ and not isinstance(value, list)
    }
    whole = [tags for tags in context.assets if kept.issuperset(tags)]
    live = {tag for tags in context.assets if not kept.issuperset(tags) for tag in tags}
    return {tag: nodes[tag] for tags in whole if live.isdisjoint(tags) for tag in tags}


def backfill(
    session: Session, nodes: dict[str, ua.NodeId], start: datetime, context: SourceContext
) -> Iterator[list[Block]]:
    """A step at a time, from `start` until the present is reached."""
    values = Values(context, Hold(context, bridge=0, recorded=True))
    for tag, node in nodes.items():
        for value in _page(session, node, start - _TICK, EPOCH, 1)[0]:
            values.add(tag, value, start)  # what it was before the first recorded change
        values.expect_changes(tag)
        yield []
    size = min(max(_VALUES_IN_MEMORY // len(nodes), 10), _LONGEST_PAGE)
    took = inf
    while True:
        began, end = time.monotonic(), session.server_time()
        series = [_series(session, tag, node, start, end, size) for tag, node in nodes.items()]
        merged = heapq.merge(*series, key=lambda entry: entry[0])
        while step := list(islice(merged, _VALUES_A_STEP)):
            for when, tag, value in step:
                values.add(tag, value, when)
            yield values.flush()
        # More was recorded meanwhile. Go round again while that still brings the present nearer.
        before, took, start = took, time.monotonic() - began, end + _TICK
        if took < 0.1 or took > 0.8 * before:
            return


def _series(
    session: Session, tag: str, node: ua.NodeId, start: datetime, end: datetime, size: int
) -> Iterator[Entry]:
    more = True
    while more and start < end:
        page, more = _page(session, node, start, end, size)
        stamps = ((v.SourceTimestamp or v.ServerTimestamp, tag, v) for v in page)
        entries = [entry for entry in stamps if entry[0] and entry[0] >= start]
        if not entries:
            return
        yield from entries
        start = entries[-1][0] + _TICK


def _page(
    session: Session, node: ua.NodeId, start: datetime, end: datetime, size: int
) -> tuple[list[ua.DataValue], bool]:
    """The values, and whether there may be more. With end before start, it reads backwards."""
    details = ua.ReadRawModifiedDetails(False, start, end, size, ReturnBounds=False)
    wanted = ua.HistoryReadValueId(node)
    parameters = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, False, [wanted])
    (result,) = session.run(session.client.uaclient.history_read(parameters))
    if result.ContinuationPoint:
        # Servers have only a few, so give it back and ask for the next page by time.
        wanted.ContinuationPoint, parameters.ReleaseContinuationPoints = (
            result.ContinuationPoint,
            True,
        )
        session.run(session.client.uaclient.history_read(parameters))
    if not result.StatusCode.is_good() and start < end:
        raise CmkitError(f"{node.to_string()}: {result.StatusCode.name}")
    page = getattr(result.HistoryData, "DataValues", None) or []
    return page, bool(result.ContinuationPoint) or len(page) >= size
