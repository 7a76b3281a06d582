"""OPC UA PubSub's JSON (Part 14, 7.2), whose headers and field encodings the sender chooses."""

from collections.abc import Iterator
from typing import Any

_NOT_GOOD = 0xC0000000  # Bad or Uncertain
_WRITER = "DataSetWriterId", "DataSetWriterName"


def fields(message: Any) -> Iterator[dict[str, Any]]:
    """One record for each field: its writer, its name under "*", Value, Timestamp and Good."""
    data_sets = message.get("Messages", message) if isinstance(message, dict) else message
    for data_set in data_sets if isinstance(data_sets, list) else [data_sets]:
        if not isinstance(data_set, dict):
            continue
        has_header = not data_set.keys().isdisjoint(("Payload", "MessageType", *_WRITER))
        header, payload = (data_set, data_set.get("Payload")) if has_header else ({}, data_set)
        writer = {key: header.get(key) for key in _WRITER}
        for name, field in payload.items() if isinstance(payload, dict) else ():
            own = field if _is_data_value(field) else {"Value": field}
            time = own.get("SourceTimestamp") or own.get("ServerTimestamp")
            statuses = header.get("Status"), own.get("Status"), own.get("StatusCode")
            yield writer | {
                "*": name,
                "Value": _out_of_variant(own.get("Value")),
                "Timestamp": time or header.get("Timestamp"),
                "Good": all(map(_is_good, statuses)),
            }


def _is_data_value(field: Any) -> bool:
    return isinstance(field, dict) and not field.keys().isdisjoint(
        ("Value", "Status", "StatusCode", "SourceTimestamp")
    )


def _out_of_variant(value: Any) -> Any:
    """Up to version 1.04, a value may be wrapped with its type."""
    return value.get("Body") if isinstance(value, dict) and "Type" in value else value


def _is_good(status: Any) -> bool:
    """A status is a number, a name, or an object with either. Plain Good is left out."""
    if isinstance(status, dict):
        status = status.get("Code", status.get("Symbol"))
    if isinstance(status, str):
        return status.startswith("Good")
    return status is None or (isinstance(status, int) and not status & _NOT_GOOD)
