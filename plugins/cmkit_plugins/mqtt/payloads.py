"""Bare numbers and JSON, from messages to blocks."""

import time as clocks
from array import array
from collections import defaultdict
from collections.abc import Iterator
from math import nan
from typing import Any

import numpy as np
from pydantic_core import from_json

from cmkit import Block, Hold, SourceContext, Waveforms
from cmkit_plugins.mqtt.mapping import Mapping, find

# A gateway that is silent for longer may have been down: its values are not carried across.
BRIDGE = 30
MAX_TAG_LENGTH = 512


class _Rows:
    """The wanted tags under one prefix, and their rows since the last flush."""

    def __init__(self, prefix: str, tags: list[str]) -> None:
        self.tags = tuple(tags)
        self.paths = [tag[len(prefix) + 1 :] for tag in tags]
        self.flat = all(path and "/" not in path for path in self.paths)
        self.times, self.values = array("q"), array("d")

    def pick(self, content: Any) -> list[Any]:
        if self.flat and type(content) is dict:
            return list(map(content.get, self.paths))
        return [find(content, path) if path else content for path in self.paths]

    def take(self) -> Block:
        values = np.frombuffer(self.values).reshape(-1, len(self.tags))
        block = Block(self.tags, np.frombuffer(self.times, np.int64), values)
        self.times, self.values = array("q"), array("d")
        return block


class Payloads:
    def __init__(self, mapping: Mapping, context: SourceContext) -> None:
        self._mapping, self._context = mapping, context
        self._waveforms = Waveforms(context)
        # Where a tag's topic ends is not known until a message shows it.
        below = defaultdict(list)
        for tag in context.tags:
            parts = tag.split("/")
            for length in range(1, len(parts) + 1):
                below["/".join(parts[:length])].append(tag)
        self._rows = {prefix: _Rows(prefix, tags) for prefix, tags in below.items()}
        self._holds: dict[str, Hold] = defaultdict(lambda: Hold(context, BRIDGE))
        self._filled: list[_Rows] = []
        self._heard: set[str] = set()
        self._blocks: list[Block] = []
        self._previous = clocks.time_ns()

    def add(self, topic: str, payload: bytes, redelivered: bool = False) -> None:
        """Raises ValueError for a payload that cannot be read."""
        if self._rows and topic not in self._rows:
            return
        mapping = self._mapping
        message = self._decode(payload)
        sent = mapping.time_of(message, self._previous)
        if mapping.on_change:
            self._heard.add(topic)
        for record in mapping.split(message):
            try:
                time = None if record is message else mapping.time_of(record, self._previous)
            except ValueError:
                self._context.count("unreadable")
                continue
            if time is None:
                time = sent
            if time is None and redelivered:
                self._context.count("undated repeat")
                continue
            self._previous = clocks.time_ns() if time is None else time
            self._add_record(topic, record, self._previous)

    def flush(self) -> list[Block]:
        blocks = self._blocks + [rows.take() for rows in self._filled if rows.times]
        for topic in self._heard & self._holds.keys():
            blocks += self._holds[topic].flush()
        self._blocks, self._filled, self._heard = [], [], set()
        return blocks

    def _decode(self, payload: bytes) -> Any:
        states = self._mapping.states
        if states and (text := payload.decode()) in states:
            return text
        # This decoder takes NaN and Infinity, and refuses nesting deeper than 200.
        return from_json(payload.removeprefix(b"\xef\xbb\xbf"))

    def _add_record(self, topic: str, record: Any, time: int) -> None:
        mapping = self._mapping
        prefix = mapping.prefix(topic, record) if mapping.name else topic
        content = find(record, mapping.value) if mapping.value else record
        good = not mapping.quality or mapping.is_good(record)
        if not good:
            self._context.count("bad quality")
        if not self._rows:
            self._list_all(prefix, content, time, good)
        elif rows := self._rows.get(prefix):
            if mapping.on_change:
                self._add_changes(self._holds[topic], rows, content, time, good)
            else:
                self._add_row(rows, rows.pick(content) if good else [nan] * len(rows.tags), time)

    def _add_row(self, rows: _Rows, cells: list[Any], time: int) -> None:
        try:
            rows.values.fromlist(cells)  # adds all or nothing
        except (TypeError, OverflowError):
            numbers = [self._number(*pair, time) for pair in zip(rows.tags, cells, strict=True)]
            if numbers.count(None) == len(numbers):
                return
            rows.values.fromlist([nan if number is None else number for number in numbers])
        if not rows.times:
            self._filled.append(rows)
        rows.times.append(time)

    def _add_changes(self, hold: Hold, rows: _Rows, content: Any, time: int, good: bool) -> None:
        for tag, path, cell in zip(rows.tags, rows.paths, rows.pick(content), strict=True):
            if not good or (cell is None and (not path or _is_null(content, path))):
                hold.add(tag, time, nan)
            elif (number := self._number(tag, cell, time)) is not None:
                hold.add(tag, time, number)

    def _list_all(self, prefix: str, content: Any, time: int, good: bool) -> None:
        stamps = {f"{prefix}/{path}" for path in self._mapping.time}
        for tag, cell in _leaves(prefix, content):
            if tag not in stamps and (number := self._number(tag, cell, time)) is not None:
                value = number if good else nan
                self._blocks.append(Block((tag,), np.array([time]), np.array([[value]])))

    def _number(self, tag: str, cell: Any, time: int) -> float | None:
        """NaN for a value that is no number; None for no value, or a waveform, taken here."""
        if type(cell) is list:
            self._blocks += self._waveforms.blocks(tag, time, cell)
        if cell is None or type(cell) is list:
            return None
        try:
            return float(self._mapping.states.get(cell, cell))
        except (TypeError, ValueError, OverflowError):
            self._context.count("not a number")
            return nan


def _is_null(content: Any, path: str) -> bool:
    """Tells a value that was sent as null from one that was left out."""
    parent, _, key = path.rpartition("/")
    holder = find(content, parent) if parent else content
    return type(holder) is dict and key in holder


def _leaves(tag: str, node: Any) -> Iterator[tuple[str, Any]]:
    if len(tag) > MAX_TAG_LENGTH:
        return
    if type(node) is dict:
        for key, child in node.items():
            yield from _leaves(f"{tag}/{key}", child)
    else:
        yield tag, node
