"""National Instruments' TDMS, through npTDMS."""

from collections import Counter
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from cmkit.files.formats.channels import Channel, Even, Recording, nanoseconds, stated_step
from cmkit.files.formats.guards import check_arrays, damaged
from cmkit.files.options import ReadOptions


def read(file: IO[bytes], options: ReadOptions) -> Recording:
    from nptdms import TdmsFile

    recording = Recording("TDMS")
    with damaged("TDMS"):
        groups = TdmsFile.read_metadata(file).groups()
        declared = sum(len(c) * c.dtype.itemsize for group in groups for c in group.channels())
        check_arrays(declared, file, "TDMS")
        content = TdmsFile.read(file)
        if content.file_status.incomplete_final_segment:
            recording.warnings.append("the file is cut short; what it holds was read")
        found = [(group, c) for group in content.groups() for c in group.channels() if len(c)]
        uses = Counter(c.name for group, c in found if options.sheet in (None, group.name))
        for group, channel in found:
            name = channel.name if uses[channel.name] < 2 else f"{group.name}/{channel.name}"
            own, values = channel.properties, channel[:]
            if str(own.get("wf_xunit_string")).lower() == "hz" or values.dtype.kind == "c":
                recording.skipped.append(f"{name!r} is a spectrum")
                continue
            unit = str(own.get("unit_string") or own.get("NI_UnitDescription") or "")
            step = stated_step({"dt": own.get("wf_increment")}) or stated_step(own)
            step = step or stated_step(group.properties) or stated_step(content.properties)
            timing = Even(step, _start(own)) if step else None
            recording.channels.append(Channel(name, values, unit, timing, group.name, in_utc=True))
    return recording


def _start(properties: Mapping[str, Any]) -> int:
    """TDMS keeps UTC. A waveform without a start has the zero of LabVIEW's clock, in 1904."""
    start = properties.get("wf_start_time")
    dated = isinstance(start, np.datetime64) and np.datetime64("1970") < start < np.datetime64(
        "2150"
    )
    offset = nanoseconds(np.array(float(properties.get("wf_start_offset", 0))))
    return int(offset) + (int(np.datetime64(start, "ns").astype(np.int64)) if dated else 0)
