"""Saves what the pipeline's stages remember, so that a restart goes on exactly where it was."""

from typing import Any, ClassVar

import msgspec
import numpy as np

from cmkit.contracts.episode import Candidate, Episode

_ARRAY = 0
_RECORDS: dict[int, type[Episode | Candidate]] = {1: Episode, 2: Candidate}


class Checkpointable:
    checkpointed: ClassVar[tuple[str, ...]]
    """The attributes that change as data flows: plain data, arrays, records or other stages."""

    def memory(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in self.checkpointed}
        return {n: p.memory() if isinstance(p, Checkpointable) else p for n, p in parts.items()}

    def recall(self, memory: dict[str, Any]) -> None:
        for name in self.checkpointed:
            part = getattr(self, name)
            if isinstance(part, Checkpointable):
                part.recall(memory[name])
            else:
                setattr(self, name, memory[name])


def pack(memory: object) -> bytes:
    return msgspec.msgpack.encode(memory, enc_hook=_encode)


def unpack(packed: bytes) -> Any:
    return msgspec.msgpack.decode(packed, ext_hook=_decode)


def _encode(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        header = [value.dtype.str, value.shape, value.tobytes()]
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(header))
    for code, record in _RECORDS.items():
        if isinstance(value, record):
            return msgspec.msgpack.Ext(code, value.model_dump_json().encode())
    raise NotImplementedError(f"cannot remember a {type(value).__name__}")


def _decode(code: int, data: memoryview) -> object:
    if code == _ARRAY:
        dtype, shape, raw = msgspec.msgpack.decode(data)
        return np.frombuffer(raw, dtype).reshape(shape).copy()
    return _RECORDS[code].model_validate_json(bytes(data))
