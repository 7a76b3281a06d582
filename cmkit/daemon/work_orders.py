"""Stores the numbers of the work orders that a sink opens, so that a fault gets only one."""

from contextlib import suppress

from cmkit.contracts.episode import Event
from cmkit.contracts.sink import WorkOrder
from cmkit.daemon.write_buffer import WriteBuffer
from cmkit.errors import CmkitError
from cmkit.store import Actions


class WorkOrders:
    def __init__(self, sink: str, writes: WriteBuffer) -> None:
        self._sink, self._writes = sink, writes
        self._unstored: dict[int, str] = {}

    def lacks_one(self, event: Event) -> bool:
        """Asks the store, since the event may have waited while an order was entered."""
        if event.episode_id is None or event.episode_id in self._unstored:
            return False
        with suppress(CmkitError):  # the store is out, or does not have the episode yet
            return not self._writes.store.episode(event.episode_id)[1].work_order
        return not event.review.work_order

    def add(self, event: Event, order: WorkOrder) -> None:
        if event.episode_id is not None:
            self._unstored[event.episode_id] = order.number
            self.store()

    def store(self) -> None:
        """What the store cannot take now waits for the next call."""
        for episode_id, number in list(self._unstored.items()):
            if not self._writes.error:
                with suppress(CmkitError):
                    Actions(self._writes.store, self._sink).record_work_order(episode_id, number)
                    del self._unstored[episode_id]
