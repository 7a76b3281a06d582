"""History requests, each short enough for the subscription to be served in between."""

import time
from collections.abc import Generator
from datetime import datetime
from typing import NamedTuple

from asyncua import ua

from cmkit import Block, CmkitError
from cmkit_plugins.opcua.session import Session

_BRISK = 0.5
"""Seconds. A request that takes less is followed by one for twice as many nodes."""
_MOST_NODES = 100
_MOST_EMPTY_PAGES = 100
"""In a row. A server may send some while it searches (Part 11, 6.3), but not for ever."""
_LIMIT = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerHistoryReadData


class Page(NamedTuple):
    values: list[tuple[datetime, ua.DataValue]]
    more: bool


class PageReader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._most = min(session.read_values([ua.NodeId(_LIMIT)])[0] or _MOST_NODES, _MOST_NODES)
        self._at_once = 1

    def read(
        self, nodes: dict[str, ua.NodeId], start: datetime, end: datetime, size: int
    ) -> Generator[list[Block], None, dict[str, Page]]:
        """Returns each tag's first page, and yields no blocks after every request.

        With `end` before `start`, it reads backwards.
        """
        details = ua.ReadRawModifiedDetails(False, start, end, size, ReturnBounds=False)
        pages: dict[str, Page] = {}
        while unread := [tag for tag in nodes if tag not in pages][: self._at_once]:
            pages |= yield from self._read_together({tag: nodes[tag] for tag in unread}, details)
        return pages

    def _read_together(
        self, nodes: dict[str, ua.NodeId], details: ua.ReadRawModifiedDetails
    ) -> Generator[list[Block], None, dict[str, Page]]:
        """Leaves out the nodes for which the server has no continuation point to spare."""
        pages: dict[str, Page] = {}
        wanted = {tag: ua.HistoryReadValueId(node) for tag, node in nodes.items()}
        for _ in range(_MOST_EMPTY_PAGES):
            began = time.monotonic()
            results = self._request(list(wanted.values()), details)
            self._adapt(len(wanted), time.monotonic() - began)
            yield []
            unfinished, spare = {}, []
            for (tag, item), result in zip(wanted.items(), results, strict=True):
                if result.StatusCode.name == "BadNoContinuationPoints" and len(nodes) > 1:
                    self._at_once = self._most = max(min(self._most, len(nodes) // 2), 1)
                    continue
                page = _page(item.NodeId, result, details)
                item.ContinuationPoint = result.ContinuationPoint
                if item.ContinuationPoint and not page.values:
                    unfinished[tag] = item
                else:
                    pages[tag] = page
                    spare += [item] if item.ContinuationPoint else []
            if spare:  # servers have only a few, so the next page is asked for by time
                self._request(spare, details, release=True)
                yield []
            if not (wanted := unfinished):
                return pages
        raise CmkitError(f"{next(iter(wanted))}: {_MOST_EMPTY_PAGES} empty pages in a row")

    def _adapt(self, nodes: int, seconds: float) -> None:
        if seconds > 2 * _BRISK:
            self._at_once = max(nodes // 2, 1)
        elif seconds < _BRISK:
            self._at_once = min(max(self._at_once, 2 * nodes), self._most)

    def _request(
        self,
        items: list[ua.HistoryReadValueId],
        details: ua.ReadRawModifiedDetails,
        release: bool = False,
    ) -> list[ua.HistoryReadResult]:
        parameters = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, release, items)
        return list(self._session.run(self._session.client.uaclient.history_read(parameters)) or ())


def _page(
    node: ua.NodeId, result: ua.HistoryReadResult, details: ua.ReadRawModifiedDetails
) -> Page:
    forwards = details.StartTime < details.EndTime
    if not result.StatusCode.is_good() and forwards:  # not every server can read backwards
        raise CmkitError(f"{node.to_string()}: {result.StatusCode.name}")
    found = getattr(result.HistoryData, "DataValues", None) or []
    stamped = [(when, v) for v in found if (when := v.SourceTimestamp or v.ServerTimestamp)]
    # A server with a coarser clock sends the end of the previous page again.
    values = [(when, v) for when, v in stamped if when >= details.StartTime or not forwards]
    return Page(values, bool(result.ContinuationPoint) or len(found) >= details.NumValuesPerNode)
