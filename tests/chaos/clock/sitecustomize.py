"""Adds the seconds in the file $CHAOS_CLOCK to this process's time of day. The machine's stays true."""

import mmap
import os
import struct
import time
from pathlib import Path

with Path(os.environ["CHAOS_CLOCK"]).open("rb") as _file:
    _offset = mmap.mmap(_file.fileno(), 0, access=mmap.ACCESS_READ)
_true_ns = time.time_ns
time.time_ns = lambda: _true_ns() + struct.unpack("q", _offset)[0] * 10**9
time.time = lambda: time.time_ns() / 1e9
