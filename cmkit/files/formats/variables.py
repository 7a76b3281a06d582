"""MATLAB and NumPy files: nested variables, some of them samples and some facts about those."""

import re
import struct
import zipfile
import zlib
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cmkit.errors import CmkitError
from cmkit.files import spelling
from cmkit.files.formats.channels import Channel, Even, Recording, nanoseconds, stated_step
from cmkit.files.formats.guards import check_arrays, damaged, saved, size_of
from cmkit.files.options import ReadOptions
from cmkit.files.scales import epoch

Facts = Mapping[str, Any]
_NAME = r"(?:(?:channel|ch|signal|column|function record) ?)?(?:names?|labels?)|channels|columns"
_UNIT = r"(?:(?:y|channel|ch|signal) ?)?units?|y values quantity label"
_START = r"(?:.* )?(?:start ?(?:time|date|value)|t ?start|t0)|start"
_MOST_CHANNELS = 64
"""A matrix with more rows and columns than this must be clearly taller than wide."""
_DATENUM_1970 = 719529
_COMPRESSED = 15


def read_numpy(file: IO[bytes], options: ReadOptions) -> Recording:
    with damaged("NumPy"):
        packed = file.read(2) == b"PK"
        parts = zipfile.ZipFile(file).infolist() if packed else []
        check_arrays(sum(part.file_size for part in parts) or size_of(file), file, "NumPy")
        try:
            found = np.load(file, allow_pickle=False)
            variables = dict(found) if packed else {"channel": found}
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            fix = "which cmkit does not load; save plain arrays"
            raise CmkitError(f"it holds pickled Python objects, {fix}") from None
        return _recording("NumPy", variables, options)


def read_matlab(file: Any, options: ReadOptions) -> Recording:
    from scipy.io import matlab

    with damaged("MATLAB"):
        version, _ = matlab.matfile_version(file)
        if version == 2:
            variables = _hdf5_variables(file)
        else:
            check_arrays(sum(_sizes(file)) if version else size_of(file), file, "MATLAB")
            variables = matlab.loadmat(file, simplify_cells=True)
        recording = _recording("MATLAB", variables, options)
    for channel in recording.channels:
        if channel.values.dtype.kind == "f" and channel.holds_times and _is_datenum(channel.values):
            channel.values = _datenum(channel.values)
    return recording


def _sizes(file: IO[bytes]) -> Iterator[int]:
    """The bytes of each variable in a version 5 file, once unpacked."""
    file.seek(126)
    tag = struct.Struct("<II" if file.read(2) == b"IM" else ">II")
    while len(head := file.read(tag.size)) == tag.size:
        (kind, size), start = tag.unpack(head), file.tell()
        if kind == _COMPRESSED:
            head = zlib.decompressobj().decompress(file.read(min(size, 1024)), tag.size)
        yield tag.unpack(head)[1]
        file.seek(start + size)


def _hdf5_variables(file: IO[bytes]) -> Facts:
    try:
        import h5py
        from pymatreader import read_mat
    except ImportError:
        fix = "pip install 'cmkit[matlab]', or save it with -v7"
        raise CmkitError(f"this is a MATLAB 7.3 file; {fix}") from None
    sizes = [size_of(file)]
    with h5py.File(file) as content:
        content.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    check_arrays(max(sizes[0], sum(sizes[1:])), file, "MATLAB")
    with saved(file.read()) as path:
        return dict(sorted(read_mat(path).items()))


@dataclass
class _Array:
    path: tuple[str, ...]
    values: NDArray[Any]
    facts: ChainMap[str, Any]
    """Those beside it first, then those further out."""
    siblings: list[str]
    """The names of all arrays beside it, with its own."""

    def fact(self, pattern: str, most_levels: int | None = None) -> Any:
        """The nearest that is called so, alone or after the array's own name as in `vib_unit`."""
        own = re.escape(spelling.words(self.path[-1]))
        for facts in self.facts.maps[:most_levels]:
            for full in (f"{own} (?:{pattern})", pattern):
                for name, value in facts.items():
                    if re.fullmatch(full, spelling.words(name)):
                        return value
        return None


def _recording(kind: str, variables: Facts, options: ReadOptions) -> Recording:
    recording = Recording(kind)
    variables = {name: _plain(value) for name, value in variables.items() if name[:2] != "__"}
    arrays = list(_arrays((), variables, ChainMap(), recording))
    leaves = Counter(array.path[-1] for array in arrays)
    longest = Counter[tuple[str, ...]]()
    for array in arrays:
        if options.sheet in (None, array.path[0]):
            longest[array.path[:-1]] = max(longest[array.path[:-1]], *array.values.shape)
    for array in arrays:
        name = array.path[-1] if leaves[array.path[-1]] == 1 else "/".join(array.path)
        timing = _timing(array, recording, options)
        # A rate is for the longest arrays beside it, and not for a short list of settings.
        has_rate = max(array.values.shape) >= 0.99 * longest[array.path[:-1]]
        for label, unit, values in _columns(array, name, recording):
            own = timing if has_rate else None
            recording.channels.append(Channel(label, values, unit, own, array.path[0]))
    return recording


def _plain(value: Any) -> Any:
    """A dict, an array of several numbers, a list of texts, or a single number or text."""
    if isinstance(value, np.ndarray) and value.dtype.names and type(value) is np.ndarray:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray:  # a MATLAB object
            return NotImplemented
        value = value.astype(str) if value.dtype.kind == "S" else value
        value = value.squeeze()[()] if value.dtype.kind not in "OU" else value.squeeze().tolist()
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return [item.strip() for item in value]
        value = {str(number): item for number, item in enumerate(value, 1)}
    if not isinstance(value, dict):
        return value
    lists = [item for item in value.values() if isinstance(item, list)]
    if len(lists) == len(value) > 1 and len(set(map(len, lists))) == 1:  # an array of structs
        return _plain([dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)])
    return {name: _plain(item) for name, item in value.items()}


def _is_samples(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 1


def _facts(variables: Facts, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Single values, also from structs of settings beside the samples."""
    for name, value in variables.items():
        if isinstance(value, dict):
            if not _has_samples(value):
                yield from _facts(value, f"{prefix}{name} ")
        elif not _is_samples(value):
            yield f"{prefix}{name}", value


def _has_samples(value: Any) -> bool:
    return any(map(_has_samples, value.values())) if isinstance(value, dict) else _is_samples(value)


def _arrays(
    path: tuple[str, ...], variables: Facts, outer: ChainMap[str, Any], recording: Recording
) -> Iterator[_Array]:
    facts = outer.new_child(dict(_facts(variables, "y values " if "y_values" in path else "")))
    samples = {name: value for name, value in variables.items() if _is_samples(value)}
    lengths = {len(v) for v in samples.values() if v.ndim == 1 and len(v) > _MOST_CHANNELS}
    for name, value in variables.items():
        if value is NotImplemented:
            recording.skipped.append(f"{name!r} is a MATLAB object; save its columns as arrays")
        elif isinstance(value, dict):
            yield from _arrays((*path, name), value, facts, recording)
        elif _is_samples(value) or (isinstance(value, list) and len(value) in lengths):
            yield _Array((*path, name), np.asarray(value), facts, list(samples))


def _timing(array: _Array, recording: Recording, options: ReadOptions) -> Even | None:
    own, *any_array = (f"{spelling.words(name)} " for name in (array.path[-1], *array.siblings))
    for facts in array.facts.maps:
        worded = {spelling.words(name): value for name, value in facts.items()}
        named = {k: v for k, v in worded.items() if k.startswith(own)}
        shared = {k: v for k, v in worded.items() if not k.startswith(tuple(any_array))}
        if step := stated_step(named) or stated_step(shared):
            return Even(step, _start(array.fact(_START), recording, options))
    return None


def _start(stated: Any, recording: Recording, options: ReadOptions) -> int:
    if isinstance(stated, int | float | np.number) and np.isfinite(number := np.array(stated)):
        if scale := epoch(float(number)):
            return round((float(number) - scale.zero) * scale.tick / 1000) * 1000
        if not _is_datenum(number):
            return int(nanoseconds(number))
        stated = _datenum(number)
    return recording.start(str(stated), options)


def _columns(array: _Array, name: str, recording: Recording) -> list[tuple[str, str, NDArray[Any]]]:
    """The name, unit and (n,) values of each channel. The longer side of a matrix is time."""
    values = array.values
    if values.ndim > 2 or values.dtype.kind not in "fiubMmU":
        recording.skipped.append(f"{name!r} is complex or has more than two dimensions")
        return []
    if array.fact("x values quantity label") == "Hz":
        recording.skipped.append(f"{name!r} is a spectrum")
        return []
    if min(values.shape) > _MOST_CHANNELS and values.ndim == 2 and len(values) < 4 * len(values.T):
        fix = "save one row for each time, and a column for each signal"
        recording.skipped.append(f"{name!r} is {len(values)} by {len(values.T)}; {fix}")
        return []
    columns = np.atleast_2d(values.T if len(values) >= values.shape[-1] else values)

    def each(fact: Any) -> list[str]:
        texts = [fact] if isinstance(fact, str) else fact if isinstance(fact, list) else []
        return texts if len(texts) == len(columns) and all(texts) else []

    numbered = [f"{name} {n}" for n in range(1, len(columns) + 1)] if columns[1:].size else [name]
    # Beside several vectors, a single name or unit does not say which it is for.
    alone = len(array.siblings) == 1 or len(columns) > 1
    names = each(array.fact(_NAME, 2 if len(array.path) > 2 else 1)) if alone else []
    unit = array.fact(_UNIT)
    units = each(unit) or [unit if isinstance(unit, str) else ""] * len(columns)
    return list(zip(names or numbered, units, columns, strict=True))


def _is_datenum(days: NDArray[Any]) -> bool:
    """MATLAB counts days from the year 0. Whether these lie in 1990 to 2070, not all whole."""
    return bool(((days > 726833) & (days < 756053)).all() and (days.size == 1 or (days % 1).any()))


def _datenum(days: NDArray[Any]) -> NDArray[Any]:
    """A double holds them to about 10 microseconds."""
    ticks = np.rint((days - _DATENUM_1970) * 864e6).astype(np.int64) * 100
    return np.asarray(ticks).astype("M8[us]")
