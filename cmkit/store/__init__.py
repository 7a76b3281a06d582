"""The database on the box, and the fault tables that it shares with a central one."""

from cmkit.store.batch import AssetStatus, Batch
from cmkit.store.database import StoreUnavailableError
from cmkit.store.lifecycle import Actions
from cmkit.store.mirror import Mirror
from cmkit.store.retention import Retention
from cmkit.store.store import ModelRecord, Store

__all__ = [
    "Actions",
    "AssetStatus",
    "Batch",
    "Mirror",
    "ModelRecord",
    "Retention",
    "Store",
    "StoreUnavailableError",
]
