"""The model files in a state folder. A file never changes: its name comes from its content."""

import hashlib
import time
from collections.abc import Collection
from pathlib import Path
from weakref import WeakValueDictionary

from sqlalchemy import select

from cmkit.engine.learn.model import Model
from cmkit.models.file import load_model, pack_model, save_model
from cmkit.store import Store, tables

_loaded: WeakValueDictionary[Path, Model] = WeakValueDictionary()


def repository_name(packed: bytes) -> str:
    return f"{hashlib.blake2b(packed, digest_size=10).hexdigest()}.cmk"


def add_to_repository(store: Store, packed: bytes) -> str:
    path = store.folder / "models" / repository_name(packed)
    if path.exists() and path.read_bytes() == packed:
        path.touch()
    else:
        path.parent.mkdir(exist_ok=True)
        save_model(packed, path)
    return path.name


def prune_repository(store: Store, in_use: Collection[str | None]) -> None:
    """Delete the files that a taught mode has replaced."""
    with store.reading() as db:
        keep = {*in_use, *db.scalars(select(tables.models.c.file))}
    for path in store.folder.glob("models/*.cmk"):
        # A young file may be about to be registered by another process.
        if path.name not in keep and time.time() - path.stat().st_mtime > 3600:
            path.unlink()


def from_repository(store: Store, file: str) -> Model:
    """Assets that use the same file share one model in memory."""
    path = store.folder / "models" / file
    return _loaded.get(path) or _loaded.setdefault(path, load_model(path, lean=True))


def register(
    store: Store, asset: str, model: Model | str, role: str = "active", origin: str = ""
) -> str:
    """Record a model, or a file in the repository, as one of the asset's. Returns the file."""
    file = model if isinstance(model, str) else add_to_repository(store, pack_model(model))
    model = from_repository(store, model) if isinstance(model, str) else model
    summary = {"summary": model.about.summary(), "limit": model.limit, "modes": model.modes.names}
    store.add_model(asset, model.id, file, summary | {"origin": origin}, role)
    return file
