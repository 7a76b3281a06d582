"""An asset's baselines: one model file each, of which one is active."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from cmkit.config import AssetConfig, Config
from cmkit.engine.learn.model import Model
from cmkit.errors import CmkitError, suggestion
from cmkit.models.repository import from_repository, register
from cmkit.store import ModelRecord, Store


def asset_config(config: Config, asset: str) -> AssetConfig:
    if asset not in config.assets:
        raise CmkitError(f"no asset is named {asset!r}{suggestion(asset, config.assets)}")
    return config.assets[asset]


@contextmanager
def editing(store: Store) -> Iterator[None]:
    """Hold this from loading a baseline to saving it, so that no edit undoes another."""
    with FileLock(store.folder / "baselines.lock"):
        yield


def load(store: Store, record: ModelRecord) -> Model:
    return from_repository(store, record.file)


def rewrite(store: Store, record: ModelRecord, model: Model) -> None:
    """Save a baseline's changed modes. Its role stays, since the store knows its id already."""
    register(store, record.asset, model, "candidate", record.summary.get("origin", ""))


def add_candidate(store: Store, asset: str, model: Model, origin: str) -> ModelRecord:
    if all(record.id != model.id for record in store.models(asset)):
        register(store, asset, model, "candidate", origin)
    return find(store, asset, model.id)


def latest(store: Store, asset: str, role: str) -> ModelRecord | None:
    records = [record for record in store.models(asset) if record.role == role]
    return max(records, key=lambda record: record.activated_at or record.created_at, default=None)


def current(store: Store, asset: str) -> Model:
    if record := latest(store, asset, "active"):
        return load(store, record)
    raise CmkitError(f"{asset} has no baseline yet; `cmkit status` shows how far learning is")


def find(store: Store, asset: str, model_id: str | None) -> ModelRecord:
    """The baseline with this id, or else the newest candidate."""
    if model_id is None:
        if record := latest(store, asset, "candidate"):
            return record
        raise CmkitError(f"{asset} has no candidate; `cmkit baseline learn` makes one")
    records = {record.id: record for record in store.models(asset)}
    if model_id not in records:
        raise CmkitError(f"{asset} has no baseline {model_id!r}{suggestion(model_id, records)}")
    return records[model_id]
