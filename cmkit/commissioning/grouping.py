"""Finds like machines in a list of tags, from their names alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from cmkit.contracts.source import Tag

_WORD = re.compile(r"[^\W_]+")
_DEEPEST = 12
_ALIKE = 0.6
"""The share of their signals that two machines must have in common."""

Machine = dict[str, Tag]
"""By the signal's name."""


class Fleet(NamedTuple):
    families: list[dict[str, Machine]]
    """Like machines, by the part of their tags that tells them apart."""
    others: list[Tag]

    @property
    def machines(self) -> dict[str, Machine]:
        return {name: machine for family in self.families for name, machine in family.items()}


def group(tags: Sequence[Tag]) -> Fleet:
    """Each name is cut in two at the same word: one part names the machine, one the signal."""
    best: tuple[tuple[int, bool], Fleet] = (0, False), Fleet([], list(tags))
    for machines, numbered in _cuts(tags):
        families = _families(machines)
        rank = sum(len(m) for family in families for m in family.values()), numbered
        if rank > best[0]:
            used = {tag for family in families for m in family.values() for tag in m.values()}
            best = rank, Fleet(families, [tag for tag in tags if tag not in used])
    return best[1]


def one_machine(tags: Sequence[Tag]) -> Machine:
    head = _common_head(label(tag) for tag in tags) if len(tags) > 1 else ""
    machine: Machine = {}
    for tag in tags:
        _add(machine, label(tag).removeprefix(head), tag)
    return machine


def label(tag: Tag) -> str:
    """The path of names where the source has one, since an id may be only a number."""
    return tag.name or tag.tag


def plain(text: str) -> str:
    """For matching names that differ in case and signs."""
    return "".join(_WORD.findall(text)).casefold()


def _cuts(tags: Sequence[Tag]) -> Iterator[tuple[dict[str, Machine], bool]]:
    """-> the machines of each way to cut, and whether their names are numbered."""
    words = [list(_WORD.finditer(label(tag))) for tag in tags]
    for count in (*range(1, _DEEPEST), -1):
        machines: defaultdict[str, Machine] = defaultdict(dict)
        for tag, own in zip(tags, words, strict=True):
            if len(own) <= abs(count):
                continue
            text = label(tag)
            if count > 0:
                _add(machines[text[: own[count - 1].end()]], text[own[count].start() :], tag)
            elif re.fullmatch(r"\d{3,}\w?", own[-1][0]):  # a loop's number, as in TT-101
                _add(machines[own[-1][0]], text[: own[-2].end()], tag)
        starts = {name.split("_")[0] for machine in machines.values() for name in machine}
        # If the signals' names are a numbered row themselves, they are the machines.
        if len(starts) > 1 and len({re.sub(r"\d+\w?", "", start) for start in starts}) > 1:
            yield machines, any(re.search(r"\d\w?$", name) for name in machines)


def _families(machines: dict[str, Machine]) -> list[dict[str, Machine]]:
    families: list[tuple[set[str], dict[str, Machine]]] = []
    for name, machine in sorted(machines.items(), key=lambda pair: (-len(pair[1]), pair[0])):
        own = set(machine)
        like = (members for first, members in families if len(own & first) >= _ALIKE * len(first))
        if len(own) > 1 and (members := next(like, None)) is not None:
            members[name] = machine
        elif len(own) > 1:
            families.append((own, {name: machine}))
    kept = [members for _, members in families if len(members) > 1]
    head = _common_head(name for members in kept for name in members)
    return [
        {name.removeprefix(head): members[name] for name in sorted(members)} for members in kept
    ]


def _common_head(names: Iterable[str]) -> str:
    """Up to a sign between levels, so that "pump-1" and "pump-2" keep their word."""
    return re.sub(r"[^/.:;=\\]*$", "", commonprefix(list(names)))  # noqa: RUF071


def _add(machine: Machine, text: str, tag: Tag) -> None:
    name = "_".join(_WORD.findall(text)).lower() or "signal"
    machine[f"{name}_{len(machine) + 1}" if name in machine else name] = tag
